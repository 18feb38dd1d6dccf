"""Whether each updater keeps up, and whether it has missed events. The sensors report these as they go."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from cache_platform.defs.resources import Connected
from cache_platform.operations.caches import UPDATERS, streams_in_use
from cache_platform.streams.journal import Entry
from cache_platform.streams.status import LONGEST_WAIT, Status, overdue, status, unmended_gap
from cache_platform.streams.updater import Updater

_MINUTES = LONGEST_WAIT.seconds // 60
CHECKS = {
    "keeps_up": f"No event has waited in the topic for over {_MINUTES} minutes.",
    "lost_no_events": "No events expired from the topic before they were read.",
}


def keeps_up(updater: Updater[Any], now: Status) -> dg.AssetCheckResult:
    late = overdue(updater, now)
    advice = "Look at the sensor's last tick and the updater's last run."
    return dg.AssetCheckResult(
        asset_key=f"{updater.caches[0]}_cache",
        check_name="keeps_up",
        passed=not late,
        description=f"{late:,} events have waited over {_MINUTES} minutes. {advice}" if late else None,
        metadata={"lag": now.lag, "overdue": late},
    )


def lost_events(updater: Updater[Any], latest: Entry | None) -> dg.AssetCheckResult:
    gap = unmended_gap(updater, latest)
    return dg.AssetCheckResult(
        asset_key=f"{updater.caches[0]}_cache", check_name="lost_no_events", passed=not gap, description=gap
    )


def _stream_checks(stream: str) -> dg.AssetChecksDefinition:
    asset = f"{UPDATERS[stream].caches[0]}_cache"

    @dg.multi_asset_check(
        name=f"{stream}_stream_checks",
        specs=[dg.AssetCheckSpec(name, asset=asset, description=text) for name, text in CHECKS.items()],
        can_subset=True,
    )
    def checks(context: dg.AssetCheckExecutionContext, connections: Connected) -> Iterator[dg.AssetCheckResult]:
        if stream in streams_in_use(connections.settings):  # else they are skipped
            updater = UPDATERS[stream](connections)
            now, selected = status(updater), {key.name for key in context.selected_asset_check_keys}
            results = keeps_up(updater, now), lost_events(updater, now.latest)
            yield from (result for result in results if result.check_name in selected)

    return checks


stream_checks = [_stream_checks(stream) for stream in UPDATERS]

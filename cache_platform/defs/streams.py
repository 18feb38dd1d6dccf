"""The updaters' logs as hourly assets. A partition holds what was taken in during that hour."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from cache_platform.content.tables import COLUMNS
from cache_platform.defs import metadata, sources
from cache_platform.defs.resources import Connected
from cache_platform.defs.stream_checks import lost_events
from cache_platform.errors import PlatformError
from cache_platform.operations.caches import UPDATERS, chosen_streams
from cache_platform.stores.folders import require_data
from cache_platform.streams.consume import Follow, consume, replay
from cache_platform.streams.journal import hour_of
from cache_platform.streams.updater import Updater
from cache_platform.users.fields import FIELDS

QUIET_SECONDS = 30
REPORT_SECONDS = 60
_midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
# A view of the last two weeks: the UI slows down with many partitions, and nothing else consults them.
HOURS = dg.HourlyPartitionsDefinition(start_date=_midnight - timedelta(days=14), timezone="UTC", end_offset=1)


class Consumption(dg.Config):
    mode: Literal["if_current", "drain", "until_quiet", "whole_hour"] = Field(
        "if_current", description="By default the current hour takes in the backlog, and a past one only reports."
    )
    confirm: bool = Field(False, description="Go on through a flood of bad messages, or of users who are gone.")


def partition_key(time: datetime) -> str:
    return hour_of(time).strftime(HOURS.fmt)


def _log_spec(
    stem: str, deps: list[dg.AssetSpec], description: str, columns: dict[str, tuple[Any, str]]
) -> dg.AssetSpec:
    return dg.AssetSpec(
        f"{stem}_updates",
        deps=deps,
        description=description,
        group_name="streams",
        kinds={"kafka", "deltalake"},
        partitions_def=HOURS,
        metadata=metadata.columns(columns),
    )


def _log_assets(stream: str, specs: list[dg.AssetSpec]) -> dg.AssetsDefinition:
    @dg.multi_asset(name=f"take_in_{stream}", specs=specs)
    def take_in(context: dg.AssetExecutionContext, config: Consumption, connections: Connected) -> Iterator[Any]:
        updater, hour = UPDATERS[stream](connections, config.confirm), context.partition_time_window
        is_current, reported_at = hour.end > datetime.now(UTC), -float("inf")

        def show_progress() -> None:
            """A run can follow for an hour, and its partition should not look empty meanwhile."""
            nonlocal reported_at
            if follow and time.monotonic() > reported_at + REPORT_SECONDS:
                reported_at = time.monotonic()
                for key, facts in _summaries(updater, hour.start).items():
                    context.log_event(dg.AssetMaterialization(key, partition=context.partition_key, metadata=facts))

        follows = {"until_quiet": Follow(hour.end, QUIET_SECONDS), "whole_hour": Follow(hour.end)}
        follow, counts = follows.get(config.mode) if is_current else None, Counter[str]()
        if is_current or config.mode != "if_current":
            counts = consume(updater, follow, show_progress)
        if counts["expired"]:
            yield metadata.evaluation(lost_events(updater, updater.journal().latest))
        # Materialising a cache here would wipe its failed checks from the UI, so it is only observed.
        for cache in updater.caches if counts else ():
            context.log_event(dg.AssetObservation(f"{cache}_cache", metadata=_shown(cache, counts)))
        for key, facts in _summaries(updater, hour.start).items():
            yield dg.MaterializeResult(asset_key=key, metadata=facts)

    return take_in


def _summaries(updater: Updater[Any], hour: datetime) -> dict[str, dict[str, Any]]:
    counts, last = updater.journal().of_hour(hour)
    offsets = {str(partition): at for partition, at in last.checkpoint.offsets.items()} if last else {}
    place = {"offsets": offsets, "lag": last.lag} if last else {}
    return {f"{cache}_updates": _shown(cache, counts) | place for cache in updater.caches}


def _shown(cache: str, counts: Counter[str]) -> dict[str, Any]:
    """Dial codes share the content topic, and are counted under their own prefix."""
    own = {
        name.removeprefix("dialcodes/"): n
        for name, n in counts.items()
        if name.startswith("dialcodes/") == (cache == "dialcode")
    }
    return {"taken": counts["taken"], "applied": 0, "dead_letters": counts["dead_letters"]} | own


user_updates = _log_assets(
    "users",
    [
        _log_spec(
            "user",
            [sources.audit_topic],
            "Users read again because an event named them. The cache gets each at once.",
            {name: (field.dtype, field.doc) for name, field in FIELDS.items()}
            | {"gone": ("Boolean", "The source has no such user.")},
        )
    ],
)
content_updates = _log_assets(
    "content",
    [
        _log_spec(
            "content",
            [sources.graph_topic],
            "Whole content entries, as events left them. The cache gets each at once.",
            COLUMNS,
        ),
        _log_spec(
            "dialcode",
            [sources.graph_topic, sources.dialcode_api],
            "Whole dial codes, from events and from the API.",
            COLUMNS,
        ),
    ],
)


class Streams(dg.Config):
    streams: list[str] = Field([], description="Any of users and content. By default all that have a Redis.")


@dg.op
def replay_letters(config: Streams, connections: Connected) -> dg.Output[dict[str, dict[str, int]]]:
    if unknown := set(config.streams).difference(UPDATERS):
        raise PlatformError(f"There is no stream named {min(unknown)}. Choose from {', '.join(UPDATERS)}.")
    require_data(connections.root)
    names = dict.fromkeys(config.streams or chosen_streams(connections.settings))
    counts = {name: dict(replay(UPDATERS[name](connections))) for name in names}
    return dg.Output(counts, metadata=counts)


@dg.job(description="Try the dead letters again. Those that still fail stay.")
def replay_dead_letters() -> None:
    replay_letters()

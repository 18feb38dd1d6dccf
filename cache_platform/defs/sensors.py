"""The sensors decide, and the runs do the work. No sensor reads a message or moves a checkpoint."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

import dagster as dg

from cache_platform.defs import jobs, metadata
from cache_platform.defs.caches import COMPLETE
from cache_platform.defs.resources import Connected
from cache_platform.defs.stream_checks import keeps_up, lost_events
from cache_platform.defs.streams import partition_key
from cache_platform.errors import OutageError
from cache_platform.operations import caches
from cache_platform.stores.ledger import Lease
from cache_platform.streams.status import status
from cache_platform.streams.updater import Updater
from cache_platform.users.store import UserStore

STARTING_SECONDS = 40  # a run that was asked for, and has not started after this, is taken for dead
LEASING_SECONDS = 15  # the same for one that has started and holds no lease
LONGEST_BACKOFF = 60
RETRY_WORK_SECONDS = 300
REBUILD_SECONDS = 3600  # between rebuilds for renames, since each loads the source
URGENT = {"dagster/priority": "1"}  # else a backfill's hundreds of runs would go first
_Status = dg.DagsterRunStatus


def _why_not_yet(context: dg.SensorEvaluationContext, runs: Sequence[dg.RunRecord]) -> str | None:
    """A killed run stays STARTED for ever, so a run's status alone never holds the next one back for long."""
    if not runs:
        return None
    last, age = runs[0].dagster_run, time.time() - runs[0].update_timestamp.timestamp()
    patience = {_Status.QUEUED: float("inf"), _Status.STARTED: LEASING_SECONDS}
    if context.instance.run_monitoring_enabled:  # a pod can take minutes, and each would be replaced before it came
        patience[_Status.STARTING] = context.instance.run_monitoring_start_timeout_seconds
    if not last.is_finished and age < patience.get(last.status, STARTING_SECONDS):
        return "A run is starting."
    failures = len(list(takewhile(lambda run: run.dagster_run.status == _Status.FAILURE, runs)))
    if failures and age < (backoff := min(2.5 * 2**failures, LONGEST_BACKOFF)):
        return f"The last {failures} run(s) failed. The next starts in {backoff - age:.0f} s."
    for run in runs[1:]:  # the last may just be winding up
        if not run.dagster_run.is_finished:
            context.instance.report_run_failed(run.dagster_run, "It holds no lease and has been replaced.")
    return None


def _runs_of(context: dg.SensorEvaluationContext, job: str) -> Sequence[dg.RunRecord]:
    return context.instance.get_run_records(
        dg.RunsFilter(job_name=job, tags={"dagster/sensor_name": context.sensor_name}), limit=6
    )


def stream_sensor(stream: str, default_status: dg.DefaultSensorStatus) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{stream}_events",
        job=jobs.sync_jobs[stream],
        minimum_interval_seconds=2,
        default_status=default_status,
        description="Compares the topic's end with the checkpoint, and asks for the current hour when they differ.",
    )
    def sensor(context: dg.SensorEvaluationContext, connections: Connected) -> dg.SensorResult:
        if stream not in caches.chosen_streams(connections.settings):
            return dg.SensorResult(skip_reason="No Redis is set for this stream's cache.")
        updater = caches.UPDATERS[stream](connections)
        now = status(updater)
        checks = _news(context, [keeps_up(updater, now), lost_events(updater, now.latest)])
        if reason := _why_no_run(context, updater, now.lag + now.expired):
            return dg.SensorResult(skip_reason=reason, asset_events=checks)
        config = {"ops": {f"take_in_{stream}": {"config": {"mode": "until_quiet"}}}}
        request = dg.RunRequest(partition_key=partition_key(datetime.now(UTC)), run_config=config, tags=URGENT)
        return dg.SensorResult([request], asset_events=checks)

    return sensor


def _why_no_run(context: dg.SensorEvaluationContext, updater: Updater[Any], waiting: int) -> str | None:
    if updater.is_running():
        return f"A run is following {updater.topic.name}."
    runs = _runs_of(context, jobs.sync_jobs[updater.name].name)
    rested = not runs or time.time() - runs[0].update_timestamp.timestamp() > RETRY_WORK_SECONDS
    if not waiting and not (rested and updater.has_work_left()):
        return f"Nothing new in {updater.topic.name}."
    return _why_not_yet(context, runs)


def _news(context: dg.SensorEvaluationContext, results: list[dg.AssetCheckResult]) -> list[Any]:
    """A check is reported when its verdict changes, and hourly besides, so that the event log stays small."""
    told = f"{[result.passed for result in results]} in hour {time.time() // 3600:.0f}"
    if told == context.cursor:
        return []
    context.update_cursor(told)
    return [metadata.evaluation(result) for result in results]


def _reachable(connections: Connected) -> tuple[list[caches.Store], OutageError | None]:
    """One Redis that is away must not keep the others from being restored."""
    stores, outage = [], None
    for name in caches.configured(connections.settings):
        try:
            (store := caches.store_of(connections, name)).ledger.state()
            stores.append(store)
        except OutageError as error:
            outage = error
    return stores, outage


def cache_sensor(default_status: dg.DefaultSensorStatus) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=[jobs.restore_caches, jobs.rebuild_users],
        minimum_interval_seconds=15,
        default_status=default_status,
        description="Restores a cache whose Redis has lost data, and rebuilds users after a far-reaching rename.",
    )
    def cache_watch(context: dg.SensorEvaluationContext, connections: Connected) -> dg.RunRequest | dg.SkipReason:
        stores, outage = _reachable(connections)
        if any(store.ledger.is_filling() for store in stores):
            return dg.SkipReason("A cache is being filled.")
        stores = [store for store in stores if not Lease(store.cache.redis, "rebuild").is_held()]
        if lost := [dg.AssetKey(f"{caches.CACHES[store.name]}_cache") for store in stores if store.needs_restore()]:
            checks = [dg.AssetCheckKey(key, COMPLETE) for key in lost]
            request = dg.RunRequest(
                job_name=jobs.restore_caches.name, asset_selection=lost, asset_check_keys=checks, tags=URGENT
            )
        elif any(isinstance(s, UserStore) and s.ledger.number("rebuild_wanted") > s.tables().ticket for s in stores):
            request = dg.RunRequest(job_name=jobs.rebuild_users.name)
            runs = _runs_of(context, jobs.rebuild_users.name)
            if runs and time.time() - runs[0].update_timestamp.timestamp() < REBUILD_SECONDS:
                return dg.SkipReason("A rename wants a rebuild, but the last one for that was within the hour.")
        elif outage:
            raise outage
        else:
            return dg.SkipReason("Every cache has all that its table has recorded, or is being rebuilt.")
        reason = _why_not_yet(context, _runs_of(context, request.job_name or ""))
        return dg.SkipReason(reason) if reason else request

    return cache_watch

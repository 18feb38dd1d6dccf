"""The jobs over assets, the upkeep job, and their schedules."""

from datetime import UTC, datetime
from typing import Any

import dagster as dg

from cache_platform.defs import caches, content, drift, reports, streams, users
from cache_platform.defs.history import prune_runs
from cache_platform.defs.resources import Connected, rebuild_executor
from cache_platform.operations.caches import chosen_caches
from cache_platform.operations.upkeep import HISTORY, upkeep
from cache_platform.settings import load_settings

_USER_ASSETS = [users.locations, users.organisations, users.user_metadata, caches.user_cache]
_CACHE_ASSETS = [caches.user_cache, caches.content_cache, caches.dialcode_cache]


def _with_own_checks(assets: list[dg.AssetsDefinition]) -> dg.AssetSelection:
    """Not the drift checks, which read everything again and have jobs of their own."""
    return dg.AssetSelection.assets(*assets).without_checks() | dg.AssetSelection.checks(
        *(key for a in assets for key in a.check_keys)
    )


rebuild_users = dg.define_asset_job(
    "rebuild_users",
    _with_own_checks(_USER_ASSETS),
    description="Users: source to table to cache.",
    executor_def=rebuild_executor(),
)
restore_caches = dg.define_asset_job(
    "restore_caches", _with_own_checks(_CACHE_ASSETS), description="Tables to caches, with no load on the source."
)
fold_logs = dg.define_asset_job(
    "fold_logs",
    [content.content_metadata, content.dialcode_metadata],
    description="Fold the content and dial code logs into their tables.",
)
check_caches = dg.define_asset_job(
    "check_caches",
    dg.AssetSelection.checks(*drift.full_checks),
    description="Compare every field of every entry. It changes nothing.",
)
check_samples = dg.define_asset_job(
    "check_samples",
    dg.AssetSelection.checks(*drift.sampled_checks),
    description="The same, for a thousand entries of each cache.",
)
sync_jobs = {
    "users": dg.define_asset_job("sync_users", [streams.user_updates], description="Take in AUDIT events."),
    "content": dg.define_asset_job(
        "sync_content", [streams.content_updates], description="Take in learning graph events."
    ),
}


@dg.op
def tidy_data_directory(connections: Connected) -> dg.Output[dict[str, int]]:
    counts = dict(upkeep(connections, datetime.now(UTC)))
    return dg.Output(counts, metadata=counts)


@dg.op
def prune_run_history(context: dg.OpExecutionContext) -> dg.Output[int]:
    pruned = prune_runs(context.instance, JOB_NAMES, datetime.now(UTC) - HISTORY)
    return dg.Output(pruned, metadata={"runs_deleted": pruned})


@dg.job(name="upkeep", description="Erase deleted users, and drop old files, versions, dead letters and runs.")
def upkeep_job() -> None:
    tidy_data_directory()
    prune_run_history()


JOBS: list[Any] = [
    *(rebuild_users, users.refresh_users, restore_caches, check_caches, check_samples, drift.repair_caches),
    *(
        *sync_jobs.values(),
        streams.replay_dead_letters,
        content.load_export,
        fold_logs,
        reports.make_reports,
        upkeep_job,
    ),
]
JOB_NAMES = [job.name for job in JOBS]


def _samples_of_configured_caches(_: dg.ScheduleEvaluationContext) -> dg.RunRequest:
    return dg.RunRequest(asset_selection=[], asset_check_keys=list(caches.cache_checks(None, drift.SAMPLED)))


def _rebuild_if_users_are_kept(_: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
    kept = "users" in chosen_caches(load_settings())
    return dg.RunRequest() if kept else dg.SkipReason("No Redis is set for the user cache.")


def schedules(running: bool) -> list[dg.ScheduleDefinition]:
    """Times are India's, where the night is quiet. None is on the hour in UTC, when the updaters change runs."""
    status = dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED
    times: list[tuple[str, Any, str, Any]] = [
        ("nightly_rebuild", rebuild_users, "0 1 * * *", _rebuild_if_users_are_kept),
        ("nightly_fold", fold_logs, "0 3 * * *", None),
        ("nightly_upkeep", upkeep_job, "0 4 * * *", None),
        ("hourly_sample_check", check_samples, "15 * * * *", _samples_of_configured_caches),
    ]
    return [
        dg.ScheduleDefinition(
            execution_fn=request,
            name=name,
            job=job,
            cron_schedule=cron,
            execution_timezone="Asia/Kolkata",
            default_status=status,
        )
        for name, job, cron, request in times
    ]

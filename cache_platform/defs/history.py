"""Deletes old runs from Dagster's storage, which keeps every run for ever."""

import shutil
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import dagster as dg
import sqlalchemy as sql
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage

from cache_platform.stores.redis import chunks

_CHECK_RESULTS = sql.table("asset_check_executions", sql.column("run_id"))


def prune_runs(instance: dg.DagsterInstance, jobs: Iterable[str], before: datetime) -> int:
    """The instance may serve other projects too, so only these jobs' runs go.

    `delete_run` leaves a run's check results, its folder and, with SQLite, its database of about 150 kB.
    """
    runs = [run for job in jobs for run in instance.get_run_ids(dg.RunsFilter(job_name=job, created_before=before))]
    log = instance.event_log_storage
    if isinstance(log, SqlEventLogStorage):
        for some in chunks(runs, 500):
            with log.index_connection() as connection:
                connection.execute(_CHECK_RESULTS.delete().where(_CHECK_RESULTS.c.run_id.in_(some)))
    for run in runs:
        instance.delete_run(run)
        shutil.rmtree(Path(instance.storage_directory(), run), ignore_errors=True)
        if isinstance(log, SqliteEventLogStorage):
            for suffix in ("", "-wal", "-shm"):
                Path(log.path_for_shard(run) + suffix).unlink(missing_ok=True)
    return len(runs)

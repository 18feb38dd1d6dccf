"""Runs a job in this process, and prints what it reported."""

import gc
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from cache_platform.definitions import defs
from cache_platform.errors import PlatformError
from cache_platform.parallel import tuned_for_bulk
from cache_platform.settings import Settings, load_settings
from cache_platform.stores.connections import Connections

gc.freeze()  # what has been imported is no garbage, and every collection would sift it


class Ran:
    """What a run reported, whether or not it succeeded."""

    def __init__(self, events: list[dg.DagsterEvent], error: PlatformError | None) -> None:
        self.error = error
        reported = [event.event_specific_data for event in events]
        self.checks = [data for data in reported if isinstance(data, dg.AssetCheckEvaluation)]
        self.materialised = self._by_asset(getattr(data, "materialization", None) for data in reported)
        self.observed = self._by_asset(getattr(data, "asset_observation", None) for data in reported)
        outputs = (event.step_output_data.metadata for event in events if event.is_successful_output)
        self.output: dict[str, Any] = {name: value.value for facts in outputs for name, value in facts.items()}

    def end(self) -> None:
        """Raise the run's failure, else those of the checks that failed with an error."""
        if self.error:
            raise self.error
        if failed := [c for c in self.checks if not c.passed and c.severity == dg.AssetCheckSeverity.ERROR]:
            raise PlatformError(
                " ".join(f"{c.asset_key.to_user_string()} failed {c.check_name}: {c.description}" for c in failed)
            )

    def print_checks(self) -> None:
        """Those that did not pass. `end` speaks for errors."""
        for check in self.checks:
            if not check.passed and check.severity == dg.AssetCheckSeverity.WARN:
                print(f"Warning: {check.asset_key.to_user_string()}, {check.check_name}: {check.description}")

    @staticmethod
    def _by_asset(events: Any) -> dict[str, dict[str, Any]]:
        return {e.asset_key.to_user_string(): {k: v.value for k, v in e.metadata.items()} for e in events if e}


def run(job: str, ops: Mapping[str, Any] | None = None, settings: Settings | None = None, **options: Any) -> Ran:
    """The run shows in the UI when DAGSTER_HOME is shared with it."""
    checks = options.pop("checks", None)
    definition = defs.resolve_job_def(job)
    if checks is not None:
        definition = definition.get_subset(asset_selection=options.pop("assets", set()), asset_check_selection=checks)
    config = {"ops": ops or {}, "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    run_id, error = str(uuid.uuid4()), None
    with _instance() as instance, Connections(settings or load_settings()) as connections, tuned_for_bulk():
        try:
            definition.execute_in_process(
                config, instance, run_id=run_id, resources={"connections": connections}, **options
            )
        except PlatformError as failure:
            error = failure
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        return Ran([entry.dagster_event for entry in instance.all_logs(run_id) if entry.dagster_event], error)


def print_table(table: Any, most: int = 20) -> None:
    """A table from a run's metadata."""
    from tabulate import tabulate

    headings = [column.name for column in table.schema.columns]
    if rows := [[record.data[name] for name in headings] for record in table.records]:
        print(tabulate(rows[:most], headings, disable_numparse=True))
        if len(rows) > most:
            print(f"... and {len(rows) - most:,} more")


def phrase(counts: Mapping[str, Any]) -> str:
    """`{"dead_letters": 2}` as "2 dead letters". Counts of zero are left out."""
    return ", ".join(f"{n:,} {name.replace('_', ' ').replace('/', ': ')}" for name, n in counts.items() if n)


@contextmanager
def _instance() -> Iterator[dg.DagsterInstance]:
    home = os.environ.get("DAGSTER_HOME")
    if home and not (Path(home).expanduser().is_absolute() and Path(home).expanduser().is_dir()):
        raise PlatformError("DAGSTER_HOME must be the absolute path of a folder that exists.")
    with dg.DagsterInstance.get() if home else dg.DagsterInstance.ephemeral() as instance:
        yield instance

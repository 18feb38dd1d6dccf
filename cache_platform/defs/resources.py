"""Resources, and where steps run. All come from the settings, so no secret can reach a run's config or the UI."""

import os
from collections.abc import Iterator
from contextlib import nullcontext

import dagster as dg

from cache_platform.operations.upkeep import STEPS
from cache_platform.parallel import tuned_for_bulk
from cache_platform.settings import load_settings, variable
from cache_platform.stores.connections import Connections
from cache_platform.stores.folders import data_dir

Connected = dg.ResourceParam[Connections]


@dg.resource(description="Cassandra, Redis, Kafka and the data directory, from the CACHE_PLATFORM_ variables.")
def connections(context: dg.InitResourceContext) -> Iterator[Connections]:
    # A run has a process to itself. Sensors' ticks share one for weeks, several at a time.
    with Connections(load_settings()) as opened, tuned_for_bulk() if context.run else nullcontext():
        yield opened


@dg.io_manager(description="What one step hands to the next: counts and file names, never a user's data.")
def step_outputs(context: dg.InitResourceContext) -> dg.IOManager:
    """Workers share no disk, so where the data directory is an object store, these go there too."""
    root = data_dir(load_settings())
    return dg.FilesystemIOManager(base_dir=str(root / STEPS) if root.protocol else None).create_io_manager(context)


def rebuild_executor() -> dg.ExecutorDefinition:
    """Celery's workers share a rebuild's shards where a broker is set. All other work stays in the run's process."""
    # Dagster reads the variable itself, but `sandbox env` may have overruled it.
    if not (os.environ.get(variable("celery_broker_url")) and load_settings().celery_broker_url):
        return dg.in_process_executor
    from dagster_celery import celery_executor  # of the `cluster` extra

    from_environment = {name: {"env": variable(f"celery_{name}_url")} for name in ("broker", "backend")}
    executor: dg.ExecutorDefinition = celery_executor.configured(from_environment)
    return executor

"""The one place that wires things together. It serves the UI, the commands and the tests."""

import dagster as dg

from cache_platform.defs import caches, content, drift, jobs, reports, sensors, sources, streams, users
from cache_platform.defs.monitoring import monitoring_sensors
from cache_platform.defs.resources import connections, step_outputs
from cache_platform.defs.stream_checks import stream_checks


def build_defs(running: bool = False) -> dg.Definitions:
    """Schedules and sensors start stopped unless `running`.

    Steps run in one process by default: each process of its own would spend two seconds on imports.
    """
    assets = [
        *(users.locations, users.organisations, users.user_metadata, caches.user_cache),
        *(content.content_metadata, content.dialcode_metadata, caches.content_cache, caches.dialcode_cache),
        *(streams.user_updates, streams.content_updates, reports.exhaust_inputs),
    ]
    checks = [*drift.full_checks, *drift.sampled_checks, *stream_checks]
    status = dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED
    return dg.Definitions(
        assets=[*assets, *(spec for spec in vars(sources).values() if isinstance(spec, dg.AssetSpec))],
        asset_checks=checks,
        jobs=jobs.JOBS,
        schedules=jobs.schedules(running),
        sensors=[
            *(sensors.stream_sensor(stream, status) for stream in jobs.sync_jobs),
            sensors.cache_sensor(status),
            *monitoring_sensors([key for owner in (*assets, *checks) for key in owner.check_keys], status),
        ],
        resources={"connections": connections, "io_manager": step_outputs},
        executor=dg.in_process_executor,
    )


defs = build_defs()

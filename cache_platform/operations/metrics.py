"""Lag, completeness, dead letters and last successes, as one Prometheus text file."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from polars.exceptions import PolarsError
from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from cache_platform.errors import PlatformError, writing_to
from cache_platform.operations.caches import UPDATERS, streams_in_use
from cache_platform.settings import variable
from cache_platform.stores.connections import Connections
from cache_platform.stores.folders import make_folder
from cache_platform.streams.dead_letters import DeadLetters
from cache_platform.streams.status import overdue, status

METRICS = {
    "stream_reachable": ("Whether the topic and the checkpoint could be read.", ["stream"]),
    "lag_events": ("Events in the topic that are not yet taken in.", ["stream"]),
    "overdue_events": ("Those that have waited over five minutes.", ["stream"]),
    "dead_letters": ("Dead letters kept.", ["stream"]),
    "work_left": ("Whether a rename has yet to reach its users, or a dial code to be fetched.", ["stream"]),
    "completeness_ratio": ("Share of entries that were right at the last check.", ["cache", "check"]),
    "check_passed": ("Whether the asset check passed when it last ran.", ["asset", "check"]),
    "last_success_timestamp_seconds": ("When the job last succeeded.", ["task"]),
    "metrics_timestamp_seconds": ("When this file was written.", []),
}
Samples = Mapping[str, Mapping[tuple[str, ...], float]]  # by metric, then by label values


class Backlog(NamedTuple):
    lag: int
    overdue: int
    work_left: bool


def stream_states(connections: Connections) -> dict[str, Backlog | PlatformError]:
    """Of each stream that is in use: its backlog, or why that cannot be read."""
    states = dict[str, Backlog | PlatformError]()
    for stream in streams_in_use(connections.settings):
        try:
            now = status(updater := UPDATERS[stream](connections))
            states[stream] = Backlog(now.lag, overdue(updater, now), updater.has_work_left())
        except PlatformError as error:
            states[stream] = error
        except (PolarsError, OSError) as error:  # it must not keep other failures from being told
            states[stream] = PlatformError(f"Its journal cannot be read ({type(error).__name__}).")
    return states


def write_metrics(connections: Connections, from_dagster: Samples) -> str:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(f"cache_platform_{name}", *described, registry=registry) for name, described in METRICS.items()
    }
    for name, samples in from_dagster.items():
        for labels, value in samples.items():
            gauges[name].labels(*labels).set(value)
    for stream, state in stream_states(connections).items():
        gauges["dead_letters"].labels(stream).set(len(DeadLetters(connections.root, stream).listing()))
        gauges["stream_reachable"].labels(stream).set(isinstance(state, Backlog))
        if isinstance(state, Backlog):
            gauges["lag_events"].labels(stream).set(state.lag)
            gauges["overdue_events"].labels(stream).set(state.overdue)
            gauges["work_left"].labels(stream).set(state.work_left)
    gauges["metrics_timestamp_seconds"].set(time.time())
    if connections.root.protocol:
        connections.settings.need("metrics_file")  # Prometheus reads no object store
    path = str(connections.settings.metrics_file or make_folder(connections.root) / "metrics.prom")
    with writing_to(path, variable("metrics_file")):
        write_to_textfile(path, registry)
    return path

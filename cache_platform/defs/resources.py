"""The one resource. It has no config, so no secret can reach a run's config or the UI."""

from collections.abc import Iterator

import dagster as dg

from cache_platform.parallel import tuned_for_bulk
from cache_platform.settings import load_settings
from cache_platform.stores.connections import Connections

Connected = dg.ResourceParam[Connections]


@dg.resource(description="Cassandra, Redis, Kafka and the data directory, from the CACHE_PLATFORM_ variables.")
def connections() -> Iterator[Connections]:
    with Connections(load_settings()) as opened, tuned_for_bulk():
        yield opened

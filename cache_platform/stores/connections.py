"""The servers that one run talks to. Each connects on first use, so a command needs only the settings it uses."""

from contextlib import ExitStack, closing
from functools import cached_property
from typing import Protocol, Self, TypeVar

from cache_platform.settings import Settings
from cache_platform.stores.cassandra import Cassandra
from cache_platform.stores.folders import data_dir
from cache_platform.stores.redis import Redis


class _Closable(Protocol):
    def close(self) -> None: ...


Client = TypeVar("Client", bound=_Closable)


class Connections:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.root = data_dir(settings)
        self._open = ExitStack()
        self._redis: dict[str, Redis] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def owning(self, client: Client) -> Client:
        """Close this client too when the run ends."""
        return self._open.enter_context(closing(client))

    @cached_property
    def cassandra(self) -> Cassandra:
        return self.owning(Cassandra(self.settings))

    def redis(self, cache: str) -> Redis:
        if cache not in self._redis:
            self._redis[cache] = self.owning(Redis(self.settings, cache))
        return self._redis[cache]

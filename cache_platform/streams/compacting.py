"""Compacts an updater's tables beside its run, so that neither an event nor a reader waits for an hour's files."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any

from cache_platform.errors import OutageError
from cache_platform.stores.compaction import compact
from cache_platform.stores.ledger import Ledger
from cache_platform.streams.updater import Updater

COMPACT_SECONDS = 60


@contextmanager
def compacting(updater: Updater[Any]) -> Iterator[None]:
    """Now and then while the block runs, and once after it."""
    stop = Event()

    def now_and_then() -> None:
        while not stop.wait(COMPACT_SECONDS):
            with suppress(OutageError):  # one that lasts fails the run's own writes
                _compact(updater)

    with ThreadPoolExecutor(1) as beside:
        rounds = beside.submit(now_and_then)
        try:
            yield
        finally:
            stop.set()
    rounds.result()
    _compact(updater)


def _compact(updater: Updater[Any]) -> None:
    for cache, tables in updater.logs().items():
        for table in tables:
            compact(table, Ledger(updater.connections.redis(cache)))
    compact(updater.journal().table, updater.ledger)

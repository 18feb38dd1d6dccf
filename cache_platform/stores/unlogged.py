"""Rows that a cache has, and that its log has yet to get."""

from threading import Lock

import polars as pl

from cache_platform.stores.delta import Table


class Unlogged:
    """One thread may add while another flushes. A `flush` that returns has logged all that was added before it."""

    def __init__(self, log: Table) -> None:
        self._log, self._flushing = log, Lock()
        self._held: list[tuple[pl.DataFrame, float]] = []

    @property
    def size(self) -> float:
        """In bytes."""
        return sum(size for _, size in self._held[:])

    def add(self, rows: pl.DataFrame) -> None:
        if len(rows):
            self._held.append((rows, rows.estimated_size()))

    def flush(self, **marks: int) -> None:
        with self._flushing:
            frames = [rows for rows, _ in self._held[:]]
            self._log.append(pl.concat(frames) if frames else pl.DataFrame(), **marks)
            del self._held[: len(frames)]  # only now, or another flush would vouch for rows that this one lost

"""Cassandra's token ring. Our tables keep each id's token too, so any store can be walked a span at a time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl
from cassandra.murmur3 import murmur3


class Span(NamedTuple):
    """The tokens above `after`, up to and including `last`."""

    after: int
    last: int

    def split(self, parts: int) -> list["Span"]:
        edges = [self.after + (self.last - self.after) * n // parts for n in range(parts + 1)]
        return [Span(*pair) for pair in pairwise(edges)]

    @property
    def share(self) -> float:
        """How much of the ring this is."""
        return (self.last - self.after) / 2**64

    @property
    def aligned(self) -> "Span":
        """The narrowest of the ring's halves, quarters, eighths and so on that holds this span."""
        first, last = self.after + 1 - RING.after, self.last - RING.after
        width = 2 ** (first ^ last).bit_length()
        start = RING.after + first - first % width
        return Span(max(start - 1, RING.after), start + width - 1)

    @property
    def holds(self) -> pl.Expr:
        return (pl.col("token") > pl.lit(self.after, pl.Int64)) & (pl.col("token") <= pl.lit(self.last, pl.Int64))


RING = Span(-(2**63), 2**63 - 1)


def token(key: str) -> int:
    return int(murmur3(key.encode()))


def tokens(keys: pl.Series) -> pl.Series:
    return pl.Series("token", list(map(murmur3, keys.cast(pl.Binary).to_list())), pl.Int64)


def span_around(keys: pl.Series) -> Span:
    """The narrowest span that holds these keys."""
    found = tokens(keys).to_list() or [0]
    return Span(min(found) - 1, max(found))


def selecting(column: str, keys: Sequence[str]) -> tuple[Span, pl.Expr]:
    """The span around these keys, and a filter for them."""
    wanted = pl.Series(keys, dtype=pl.String)
    return span_around(wanted), pl.col(column).is_in(wanted.implode())

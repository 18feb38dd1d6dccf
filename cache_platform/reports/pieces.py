"""Cuts the reports' rows into pieces that fit in memory: many small batches to a piece, or many pieces to a batch."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from cache_platform.stores.ring import RING, Span

ROWS_AT_ONCE = 250_000
_SAMPLES = 200  # of user ids for each piece, to find where to cut


class Group(NamedTuple):
    """The batches of one span."""

    span: Span
    pieces: list[pl.Expr]  # filters that share out its rows, in order of user; no learner is in two


def groups(rows: pl.LazyFrame) -> Iterator[Group]:
    """Cover the ring. `rows` have the batch's `token` and a `userid`."""
    sizes = rows.group_by("token").len().sort("token").collect(engine="streaming")
    after, held = RING.after, 0
    for token, size in sizes.iter_rows():
        if held + size > ROWS_AT_ONCE:
            yield _whole(Span(after, token - 1))
            after, held = token - 1, 0
        if size > ROWS_AT_ONCE:
            yield _by_user(Span(after, token), rows)
            after = token
        else:
            held += size
    yield _whole(Span(after, RING.last))


def _whole(span: Span) -> Group:
    return Group(span, [span.holds])


def _by_user(span: Span, rows: pl.LazyFrame) -> Group:
    step, user = max(ROWS_AT_ONCE // _SAMPLES, 1), pl.col("userid")
    sample = rows.filter(span.holds).select(user).gather_every(step).collect(engine="streaming")
    cuts = sample.to_series().sort().gather_every(ROWS_AT_ONCE // step).unique(maintain_order=True)
    starts = ["", *cuts[1:]]
    ranges = [*((user >= start) & (user < end) for start, end in pairwise(starts)), user >= starts[-1]]
    return Group(span, [span.holds & users for users in ranges])

import random

import polars as pl
import pytest

from cache_platform.reports import pieces
from cache_platform.stores.ring import RING, token

MOST = 400


@pytest.mark.parametrize("seed", range(20))
def test_pieces_are_small_in_order_and_hold_each_learner_once(seed, monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", MOST)
    rng = random.Random(seed)
    sizes = rng.choices([1, 30, 150, 500, 2000], k=rng.randrange(8))
    learners = [(token(f"{seed} {n}"), f"{rng.random()}") for n, size in enumerate(sizes) for _ in range(size)]
    learners += [(batch, user) for batch, _ in learners[:1] for user in ("", "अ")]
    rows = [learner for learner in learners for _ in range(rng.randint(1, 3))]
    frame = pl.LazyFrame(rows, {"token": pl.Int64, "userid": pl.String}, orient="row")

    groups = list(pieces.groups(frame))
    assert [RING.after, *(g.span.last for g in groups)] == [*(g.span.after for g in groups), RING.last]
    parts = [sorted(frame.filter(piece).collect().rows()) for group in groups for piece in group.pieces]
    assert [row for part in parts for row in part] == sorted(rows)
    assert sum(len(set(part)) for part in parts) == len(learners)
    assert max(map(len, parts)) <= 1.25 * MOST  # the cuts come from a sample
    assert len(parts) <= 2 * len(rows) / MOST + len(sizes) + 1

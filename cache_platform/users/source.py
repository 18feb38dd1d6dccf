"""What both sources of users offer."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import polars as pl

READS_AT_ONCE = 2  # batches, so that the source is busy with one while the other is made into users


class Stored(Protocol):
    def __call__(self, ids: Sequence[str], only: Sequence[str] = ()) -> pl.DataFrame:
        """The `USER` rows that we hold for these ids. With `only`, the other columns may be null."""


class Reading(NamedTuple):
    """What a source said of some ids."""

    users: pl.DataFrame
    absent: Sequence[str] = ()  # no such user
    hidden: Sequence[str] = ()  # the API will not say whether they are blocked, merged or deleted
    failed: Mapping[str, str] = {}  # the API is up, yet fails on these, each with its reason
    erased: Sequence[str] = ()  # those of `users` who are hidden, and deleted on an event's word


class Source(Protocol):
    absence_removes: bool  # whether `absent` is proof enough to remove a user with no operator's say
    batch_size: int

    def read(self, ids: Sequence[str], stored: Stored, deleted: Collection[str] = ()) -> Reading:
        """These users as they are now. `deleted` are those whom an event calls deleted."""

    def forget(self) -> None:
        """Drop the locations and organisations remembered from earlier reads."""

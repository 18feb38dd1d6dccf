"""An updater's journal: a row each time its logs were written, with the checkpoint and what was taken in."""

from collections import Counter
from datetime import UTC, datetime
from functools import cached_property

import msgspec
import polars as pl
from upath import UPath

from cache_platform.stores.delta import Table
from cache_platform.streams.batches import Checkpoint

_TIME = pl.Datetime("us", "UTC")
SCHEMA = pl.Schema({"ticket": pl.Int64(), "hour": _TIME, "at": _TIME, "entry": pl.String()})


class Gap(msgspec.Struct, frozen=True):
    """Messages that expired unread. A full read of the source with a later ticket makes up for them."""

    messages: int
    ticket: int


class Entry(msgspec.Struct, frozen=True):
    checkpoint: Checkpoint
    batches: dict[str, int]  # by cache: the batch number that its Redis had reached
    counts: dict[str, int]
    lag: int
    at: datetime
    gap: Gap | None = None  # the latest, carried from row to row
    flood: int | None = None  # dead letters in excess of good messages


class Journal:
    def __init__(self, root: UPath, stream: str) -> None:
        self.table = Table(root, f"{stream}_journal", SCHEMA)

    @cached_property
    def latest(self) -> Entry | None:
        if not self.table.files:
            return None
        newest = max(self.table.files, key=lambda file: file.highest.get("ticket", 0))
        # By its number, so that only one row group is read: after upkeep, this file holds a month.
        return _entries(self.table.scan(files=[newest]).filter(ticket=newest.highest["ticket"]))[0]

    def batch(self, cache: str) -> int:
        return self.latest.batches.get(cache, 0) if self.latest else 0

    def record(self, hour: datetime, entry: Entry) -> None:
        row = (self.table.highest("ticket") + 1, hour, entry.at, msgspec.json.encode(entry).decode())
        self.table.append(pl.DataFrame([row], SCHEMA, orient="row"))
        self.latest = entry

    def of_hour(self, hour: datetime) -> tuple[Counter[str], Entry | None]:
        """What was taken in during an hour, and its last entry."""
        entries = _entries(self.table.scan().filter(hour=hour.astimezone(UTC)).sort("ticket"))
        return sum((Counter(entry.counts) for entry in entries), Counter()), entries[-1] if entries else None

    def prune(self, before: datetime) -> None:
        """The last row always stays: it is the checkpoint."""
        keep = (pl.col("at") >= before) | (pl.col("ticket") == self.table.highest("ticket"))
        self.table.rewrite(self.table.files, lambda rows: rows.filter(keep))


def hour_of(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def _entries(rows: pl.LazyFrame) -> list[Entry]:
    return [msgspec.json.decode(text, type=Entry) for text in rows.select("entry").collect().to_series()]

"""The Delta tables of one cache: a log of whole entries, and the table that it is folded into."""

from collections.abc import Sequence
from datetime import UTC, datetime

import polars as pl
from upath import UPath

from cache_platform.content.cache import Stored
from cache_platform.stores.delta import Table, is_latest, spans_of
from cache_platform.stores.ring import RING, Span, selecting, tokens

COLUMNS = {
    "id": (pl.String, "The cache's key."),
    "document": (pl.String, "The JSON object that the cache holds. Null for a deleted entry, kept for 14 days."),
    "stamps": (pl.String, "When each property was set, so that a late event never undoes a newer one."),
    "written": (pl.Datetime("us", "UTC"), "When this version was written."),
    "token": (pl.Int64, "Murmur3 token of the id. Files are cut by it."),
    "ticket": (pl.Int64, "Version of the row."),
}
SCHEMA = {name: dtype for name, (dtype, _) in COLUMNS.items()}


class EntryTables:
    """A snapshot. Make a new one to see later commits."""

    def __init__(self, root: UPath, cache: str) -> None:
        self.base, self.log = entry_table(root, cache), entry_log(root, cache)
        # The log is opened before the table: rows leave it only after the table has them.
        self.highest_ticket = max(self.log.highest("ticket"), self.base.highest("ticket"))

    @property
    def is_empty(self) -> bool:
        return not self.highest_ticket

    def spans(self) -> list[Span]:
        return spans_of([*self.base.files, *self.log.files])

    def rows(self, span: Span = RING) -> pl.LazyFrame:
        """The table as of now. Deleted entries are there, with no document."""
        return _newest(pl.concat([self.base.scan(span), self.log.scan(span)]))

    def rows_by_id(self, ids: Sequence[str]) -> pl.DataFrame:
        span, wanted = selecting("id", ids)
        return _newest(pl.concat([self.base.scan(span), self.log.scan(span)]).filter(wanted)).collect()


def entry_table(root: UPath, cache: str) -> Table:
    return Table(root, f"{cache}_metadata", SCHEMA)


def entry_log(root: UPath, cache: str) -> Table:
    return Table(root, f"{cache}_updates", SCHEMA, is_latest("id"))


def as_rows(written: Sequence[Stored], ticket: int) -> pl.DataFrame:
    keys = pl.Series("id", [stored.key for stored in written], pl.String)
    return pl.DataFrame(
        [
            keys,
            pl.Series("document", [stored.document for stored in written], pl.Binary).cast(pl.String),
            pl.Series("stamps", [stored.stamps for stored in written], pl.Binary).cast(pl.String),
            tokens(keys),
        ]
    ).with_columns(written=datetime.now(UTC), ticket=pl.lit(ticket, pl.Int64))


def as_stored(rows: pl.DataFrame) -> dict[str, tuple[Stored, int]]:
    """Each row as Redis should hold it, with its ticket."""
    columns = (rows[name].cast(pl.Binary).to_list() for name in ("document", "stamps"))
    keys = rows["id"].to_list()
    return dict(zip(keys, zip(map(Stored, keys, *columns), rows["ticket"].to_list(), strict=True), strict=True))


def _newest(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.sort("ticket").unique("id", keep="last")

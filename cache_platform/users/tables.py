"""The users' Delta tables, and the one way to read them: the last rebuild with everything since laid over it."""

from collections.abc import Sequence
from itertools import pairwise

import polars as pl
from upath import UPath

from cache_platform.frames import conformed
from cache_platform.stores.delta import Table, is_latest, spans_of
from cache_platform.stores.ring import RING, Span, selecting, span_around, tokens
from cache_platform.users import rules
from cache_platform.users.fields import APP_VALUE, UPDATE, USER

# A value written after the one with the highest `ets` stands again if that one is forgotten. One written before cannot.
_MAY_STAND = pl.col("ticket") >= pl.col("ticket").max_by(pl.col("ets").fill_null(0)).over("userid", "field")


def user_tables(root: UPath) -> list[Table]:
    """None is opened yet."""
    return [
        Table(root, "user_metadata", USER),
        Table(root, "user_updates", UPDATE, is_latest("userid")),
        Table(root, "user_app_values", APP_VALUE, _MAY_STAND),
        Table(root, "locations", rules.LOCATION),
        Table(root, "organisations", rules.ORGANISATION),
    ]


class UserTables:
    """A snapshot. Make a new one to see later commits."""

    def __init__(self, root: UPath) -> None:
        self.base, self.log, self.app, self.locations, self.organisations = user_tables(root)
        # The log is opened before the table: rows leave it only after a table that replaces them is published.
        self._logged = max(self.log.highest("ticket"), self.app.highest("ticket"))
        self.ticket = self.base.mark("ticket")

    @property
    def is_empty(self) -> bool:
        """Until the first rebuild. The log alone has only those whom events have named."""
        return not self.ticket

    @property
    def highest_ticket(self) -> int:
        return max(self._logged, self.ticket, self.locations.mark("ticket"), self.organisations.mark("ticket"))

    def spans(self, within: Span = RING) -> list[Span]:
        """`within`, cut at the edges of the table's files, and finer where the logs are large."""
        inner = sorted({f.span.last for f in self.base.files if within.after < f.span.last < within.last})
        if within == RING:
            inner = inner[:-1]  # the last file takes the rest of the ring
        parts = (Span(*pair) for pair in pairwise([within.after, *inner, within.last]))
        return [span for part in parts for span in spans_of([*self.log.files, *self.app.files], part)]

    def updates(self, span: Span = RING) -> pl.LazyFrame:
        """The table as of now, as `UPDATE` rows: users who have gone since the rebuild are marked, not left out."""
        newer = self.newest(self.log.scan(span))
        rows = self.base.scan(span).with_columns(gone=False)
        if self.log.files:
            rows = pl.concat([rows.join(newer, on="userid", how="anti"), newer])
        return rules.with_app_values(rows, self.app_values(span)) if self.app.files else rows

    def users(self, span: Span = RING) -> pl.LazyFrame:
        """The table as of now."""
        return self.updates(span).filter(~pl.col("gone")).drop("gone")

    def users_by_id(self, ids: Sequence[str]) -> pl.DataFrame:
        span, wanted = selecting("userid", ids)
        return self.users(span).filter(wanted).collect()

    def users_among(self, ids: pl.Series, *columns: str) -> pl.DataFrame:
        """A few columns of very many users, streamed so that the whole table is never in memory."""
        near = self.users(span_around(ids)).select("userid", *columns)
        return near.join(ids.to_frame("userid").lazy(), on="userid", how="semi").collect(engine="streaming")

    def app_values(self, span: Span = RING) -> pl.LazyFrame:
        return newest_app_values(self.app.scan(span))

    def newest(self, log: pl.LazyFrame) -> pl.LazyFrame:
        """Each user's latest log row, unless the rebuild read that user later."""
        return log.filter(pl.col("ticket") >= self.ticket).sort("ticket").unique("userid", keep="last")


def newest_app_values(values: pl.LazyFrame) -> pl.LazyFrame:
    forgotten = values.filter(pl.col("field").is_null()).group_by("userid").agg(forgotten=pl.col("ticket").max())
    said = values.drop_nulls("field").join(forgotten, on="userid", how="left")
    standing = said.filter(pl.col("ticket") > pl.col("forgotten").fill_null(-1)).drop("forgotten")
    return standing.sort("ets", "ticket").unique(["userid", "field"], keep="last")


def stamped(ids: Sequence[str], ticket: int, schema: pl.Schema) -> pl.DataFrame:
    """Rows that hold nothing but an id: in the log they say that the user is gone, in the app's table to forget."""
    users = pl.DataFrame({"userid": ids}, {"userid": pl.String})
    return conformed(users.with_columns(tokens(users["userid"]), ticket=ticket, gone=True), schema)

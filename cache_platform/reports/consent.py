"""Who may appear in a userinfo report. It is read anew by each run, just before the files are made."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cache_platform.stores.cassandra import TableReader
from cache_platform.stores.connections import Connections
from cache_platform.stores.spill import set_aside
from cache_platform.users.cassandra_source import custodian_org
from cache_platform.users.rules import is_deleted
from cache_platform.users.tables import UserTables

_KEY = ("user_id", "consumer_id", "object_id")
_TIME = pl.Datetime("ms", "UTC")
_COLUMNS = dict.fromkeys((*_KEY, "status"), pl.String) | {"last_updated_on": _TIME, "expiry": _TIME}
SCAN_ABOVE_SHARE = 0.1  # of all users; for more learners, one scan of consents is quicker than asking for each
_PAGES_PER_FILE = 40

_Finder = Callable[[pl.Series], pl.DataFrame]


class Consents(NamedTuple):
    """Each gives its rows for some learners."""

    given: _Finder  # what they have told one organisation
    statuses: _Finder  # the user table misses a deletion whose event is late or lost, and the API never tells of one


@contextmanager
def consents_to(connections: Connections, org: str, learners: int) -> Iterator[Consents]:
    """`learners` is how many will be asked about in all."""
    few = UserTables(connections.root).base.rows * SCAN_ABOVE_SHARE
    with (
        _finder(consent_table(connections), "user_id", pl.col("consumer_id") == org, learners <= few) as given,
        _finder(status_table(connections), "id", pl.lit(True), learners <= 3 * few) as statuses,  # a longer scan
    ):
        yield Consents(given, statuses)


@contextmanager
def _finder(table: TableReader, column: str, wanted: pl.Expr, by_key: bool) -> Iterator[_Finder]:
    if by_key and table.key == [column]:
        yield lambda ids: table.get(ids.to_list()).filter(wanted)
        return
    with tempfile.TemporaryDirectory(prefix="cache-platform-consents-") as folder, closing(table.scan()) as pages:
        files: list[Path] = []
        while some := list(islice(pages, _PAGES_PER_FILE)):
            files.append(set_aside(pl.concat(some).filter(wanted), Path(folder, f"{len(files)}.parquet")))
        rows = pl.scan_parquet(files, glob=False)
        yield lambda ids: rows.join(ids.to_frame(column).lazy(), on=column, how="semi").collect(engine="streaming")


def with_consent(connections: Connections, learners: pl.DataFrame, org: str, consents: Consents) -> pl.DataFrame:
    """Adds `left_out` (the reason, or null) and, only for those who stay, the name, the contacts and `consented_on`."""
    ids = learners["userid"].unique()
    people = UserTables(connections.root).users_among(ids, "username", "email", "phone", "status")
    rows = learners.join(_last_words(consents.given(ids)), on=["userid", "courseid"], how="left")
    reason = (
        pl.when(pl.lit(org == custodian_org(connections)))
        .then(pl.lit("asked for by the custodian organisation"))
        .when(is_deleted)
        .then(pl.lit("deleted"))
        .when(pl.col("active").is_null())
        .then(pl.lit("no consent"))
        .when(~pl.col("active"))
        .then(pl.lit("consent revoked"))
        .when("expired")
        .then(pl.lit("consent expired"))
    )
    rows = rows.join(people, on="userid", how="left").with_columns(left_out=reason)
    staying = rows.filter(pl.col("left_out").is_null())["userid"]
    now = consents.statuses(staying)
    gone = staying.filter(staying.is_in(people["userid"].implode()) & ~staying.is_in(now["id"].implode()))
    deleted = pl.concat([gone, now.filter(is_deleted)["id"]])
    rows = rows.with_columns(
        left_out=pl.when(pl.col("userid").is_in(deleted.implode())).then(pl.lit("deleted")).otherwise("left_out")
    )
    return rows.with_columns(pl.when(pl.col("left_out").is_null()).then(pl.col("username", "email", "phone")))


def consent_table(connections: Connections) -> TableReader:
    keyspace = connections.settings.cassandra_keyspace
    return connections.cassandra.table(keyspace, "cassandra_keyspace", "user_consent", _COLUMNS, (*_KEY, "status"))


def status_table(connections: Connections) -> TableReader:
    keyspace, columns = connections.settings.cassandra_keyspace, {"id": pl.String, "status": pl.Int32}
    return connections.cassandra.table(keyspace, "cassandra_keyspace", "user", columns, ["id"])


def _last_words(raw: pl.DataFrame) -> pl.DataFrame:
    consents = raw.select(
        userid="user_id",
        courseid="object_id",
        active=pl.col("status").str.to_lowercase().eq_missing("active"),
        expired=(pl.col("expiry") <= datetime.now(UTC)).fill_null(False),
        consented_on="last_updated_on",
    )
    # Where the key layout allows two rows, the learner's last word counts, and a refusal wins a tie.
    return consents.sort("consented_on", ~pl.col("active")).unique(["userid", "courseid"], keep="last")

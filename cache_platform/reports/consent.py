"""Who may appear in a userinfo report. It is read anew by each run, just before the files are made."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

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
SCAN_ABOVE_SHARE = 0.1  # of all users; for more learners than this, one scan is quicker than asking for each
_PAGES_PER_FILE = 40

Consents = Callable[[pl.Series], pl.DataFrame]  # gives what these learners have told one organisation


@contextmanager
def consents_to(connections: Connections, org: str, learners: int) -> Iterator[Consents]:
    """`learners` is how many will be asked about in all."""
    table = consent_table(connections)
    if table.key == ["user_id"] and learners <= UserTables(connections.root).base.rows * SCAN_ABOVE_SHARE:
        yield lambda ids: table.get(ids.to_list()).filter(consumer_id=org)
        return
    with tempfile.TemporaryDirectory(prefix="cache-platform-consents-") as folder, closing(table.scan()) as pages:
        files: list[Path] = []
        while some := list(islice(pages, _PAGES_PER_FILE)):
            files.append(set_aside(pl.concat(some).filter(consumer_id=org), Path(folder, f"{len(files)}.parquet")))
        rows = pl.scan_parquet(files, glob=False)
        yield lambda ids: rows.join(ids.to_frame("user_id").lazy(), on="user_id", how="semi").collect(
            engine="streaming"
        )


def with_consent(connections: Connections, learners: pl.DataFrame, org: str, consents: Consents) -> pl.DataFrame:
    """Adds `left_out` (the reason, or null) and, only for those who stay, the name, the contacts and `consented_on`."""
    ids = learners["userid"].unique()
    people = UserTables(connections.root).users_among(ids, "username", "email", "phone", "status")
    rows = learners.join(_last_words(consents(ids)), on=["userid", "courseid"], how="left")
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
    # The table misses a deletion whose event is late or lost, and the API can never tell it of one.
    shown = rows.filter(pl.col("left_out").is_null())["userid"].to_list()
    deleted = status_table(connections).get(shown).filter(is_deleted)["id"]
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

"""Who may appear in a userinfo report. It is read when the report is made, never from a snapshot."""

from datetime import UTC, datetime

import polars as pl

from cache_platform.stores.cassandra import TableReader
from cache_platform.stores.connections import Connections
from cache_platform.users.cassandra_source import custodian_org
from cache_platform.users.rules import is_deleted
from cache_platform.users.tables import UserTables

_KEY = ("user_id", "consumer_id", "object_id")
_TIME = pl.Datetime("ms", "UTC")
_COLUMNS = dict.fromkeys((*_KEY, "status"), pl.String) | {"last_updated_on": _TIME, "expiry": _TIME}
_SCAN_ABOVE = 100_000  # learners; from here one scan is quicker than asking for each


def with_consent(connections: Connections, learners: pl.DataFrame, org: str) -> pl.DataFrame:
    """Adds `left_out` (the reason, or null) and, only for those who stay, the name, the contacts and `consented_on`."""
    ids = learners["userid"].unique()
    people = UserTables(connections.root).users_among(ids, "username", "email", "phone", "status")
    rows = learners.join(_consents(connections, ids, org), on=["userid", "courseid"], how="left")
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
    return rows.with_columns(pl.when(pl.col("left_out").is_null()).then(pl.col("username", "email", "phone")))


def consent_table(connections: Connections) -> TableReader:
    keyspace = connections.settings.cassandra_keyspace
    return connections.cassandra.table(keyspace, "cassandra_keyspace", "user_consent", _COLUMNS, (*_KEY, "status"))


def _consents(connections: Connections, ids: pl.Series, org: str) -> pl.DataFrame:
    table = consent_table(connections)
    pages = [table.get(ids.to_list())] if table.key == ["user_id"] and len(ids) <= _SCAN_ABOVE else table.scan()
    wanted = ids.to_frame("user_id")
    consents = pl.concat(page.filter(consumer_id=org).join(wanted, on="user_id") for page in pages).select(
        userid="user_id",
        courseid="object_id",
        active=pl.col("status").str.to_lowercase().eq_missing("active"),
        expired=(pl.col("expiry") <= datetime.now(UTC)).fill_null(False),
        consented_on="last_updated_on",
    )
    # Where the key layout allows two rows, the learner's last word counts, and a refusal wins a tie.
    return consents.sort("consented_on", ~pl.col("active")).unique(["userid", "courseid"], keep="last")

"""Users from Sunbird's Cassandra tables."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple

import polars as pl

from cache_platform.errors import PlatformError
from cache_platform.settings import variable
from cache_platform.stores.cassandra import NoSuchTableError, TableReader
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import PIECE_ROWS
from cache_platform.stores.ring import Span
from cache_platform.users import rules
from cache_platform.users.json_columns import SEPARATOR, parsed
from cache_platform.users.source import Reading, Stored

REMEMBER_SECONDS = 60
_CUSTODIAN_KEYS = ("custodianOrgId", "custodianRootOrgId")


class Piece(NamedTuple):
    span: Span
    users: pl.DataFrame
    source_rows: int


class Lookups:
    """The two small tables, whole."""

    def __init__(self, locations: pl.DataFrame, organisations: pl.DataFrame) -> None:
        self.locations, self._organisations = locations, organisations
        self._by_id = organisations.select("id").with_row_index().sort("id")

    def organisations(self, ids: pl.Series) -> pl.DataFrame:
        """At least those with these ids. Joining all to each piece would take time in users times schools."""
        if len(self._organisations) < len(ids):
            return self._organisations
        places = self._by_id["id"].search_sorted(ids.drop_nulls().unique()).unique()
        return self._organisations[self._by_id["index"].gather(places.filter(places < len(self._by_id)))]


class CassandraSource:
    absence_removes = True
    batch_size = 10_000

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self.users = self._table("user", rules.RAW_USER, "id", "rootorgid")
        self.memberships = self._table("user_organisation", rules.MEMBERSHIP, "userid", "organisationid")
        self.locations = self._table("location", rules.LOCATION, "id", "name", "type")
        self.organisations = self._table("organisation", rules.ORGANISATION, "id", "orgname")
        if self.memberships.key != ["userid"]:
            raise PlatformError(
                f"Table user_organisation is not keyed by userid. Check {variable('cassandra_keyspace')}."
            )
        self.custodian = custodian_org(connections)
        self.forget()

    def scan(self, span: Span, lookups: Lookups) -> Iterator[Piece]:
        """Both tables are keyed by the user's id, so a span of one joins the same span of the other."""

        def joined(piece: Span, users: pl.DataFrame) -> Piece:
            memberships = self.memberships.between(piece)
            raw = rules.Raw(users, memberships, lookups.locations, lookups.organisations(_named(users, memberships)))
            return Piece(piece, rules.users_from(raw, self.custodian), len(users))

        return starmap(joined, self.users.pieces(span, PIECE_ROWS))  # a loop would hold each piece during the next

    def read(self, ids: Sequence[str], stored: Stored, deleted: Collection[str] = ()) -> Reading:
        users = self.users.get(ids)
        if absent := set(ids).difference(users["id"].to_list()):  # absence removes a user, so ask a quorum again
            users = pl.concat([users, self.users.get(list(absent), quorum=True)])
            absent.difference_update(users["id"].to_list())
        memberships = self.memberships.get(users["id"].to_list())
        places = [parsed(users, column).to_series() for column in ("profilelocation", "locationids")]
        raw = rules.Raw(
            users,
            memberships,
            self._known_locations.having(pl.concat(places).drop_nulls().unique().str.split(SEPARATOR).explode()),
            self._known_organisations.having(_named(users, memberships)),
        )
        return Reading(rules.users_from(raw, self.custodian), sorted(absent))

    def forget(self) -> None:
        self._known_locations = _Remembered(self.locations)
        self._known_organisations = _Remembered(self.organisations)

    def _table(self, name: str, schema: pl.Schema, *required: str) -> TableReader:
        keyspace = self._connections.settings.cassandra_keyspace
        return self._connections.cassandra.table(keyspace, "cassandra_keyspace", name, schema, required)


def custodian_org(connections: Connections) -> str:
    """The organisation of users who signed up by themselves: the setting, else the one in `system_settings`."""
    if given := connections.settings.custodian_org_id:
        return given
    columns, keyspace = {"id": pl.String, "value": pl.String}, connections.settings.cassandra_keyspace
    values: dict[str, str] = {}
    with suppress(NoSuchTableError):
        table = connections.cassandra.table(keyspace, "cassandra_keyspace", "system_settings", columns, list(columns))
        values = dict(table.get(_CUSTODIAN_KEYS).iter_rows())
    if not (found := next(filter(None, map(values.get, _CUSTODIAN_KEYS)), None)):
        raise PlatformError(
            f"The custodian organisation is not in system_settings. Set {variable('custodian_org_id')}."
        )
    return found


def _named(users: pl.DataFrame, memberships: pl.DataFrame) -> pl.Series:
    """The organisations that these rows name."""
    return pl.concat([users["rootorgid"], memberships["organisationid"]])


class _Remembered:
    """Rows of a small table, read when first needed and kept for a minute. Their absence is never remembered."""

    def __init__(self, table: TableReader) -> None:
        self._table, self._lock = table, threading.Lock()
        self._rows, self._expires = table.get([]), 0.0

    def having(self, ids: pl.Series) -> pl.DataFrame:
        with self._lock:
            if time.monotonic() > self._expires:
                self._rows, self._expires = self._rows.clear(), time.monotonic() + REMEMBER_SECONDS
            wanted = ids.drop_nulls().unique()
            rows = self._rows.filter(pl.col("id").is_in(wanted.implode()))
            if len(rows) == len(wanted):
                return rows
            new = self._table.get(wanted.filter(~wanted.is_in(rows["id"].implode())).to_list())
            self._rows = pl.concat([self._rows, new], rechunk=True)
            return pl.concat([rows, new])

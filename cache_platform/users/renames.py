"""Finds the users whom a change to an organisation or a location has left stale."""

from collections.abc import Collection

import polars as pl

from cache_platform.users.fields import USER
from cache_platform.users.rules import LEVELS
from cache_platform.users.store import UserStore
from cache_platform.users.tables import UserTables

MOST_USERS = 100_000  # beyond this a rebuild is quicker than reading them one by one
_WITNESSES = 3
_SCHOOL = ["schoolname", "schooludisecode"]
# Each column that refers to such an id, and the cached values that it may have supplied.
_ROLES = {"rootorgid": ["orgname"], "schoolid": _SCHOOL, "organisationids": _SCHOOL, "locationids": list(LEVELS)}


def stale_users(store: UserStore, changed: Collection[str]) -> list[str] | None:
    """The users to read again, or None if they are so many that a rebuild should do it.

    Most such events change nothing that we cache. So a few users of each id, for each set of values that its users
    hold, are read first, and only an id that changes one of them sends all its users.
    """
    tables = store.tables()
    seen = pl.concat(_witnesses(_references(tables.users(span), changed)).collect() for span in tables.spans())
    witnesses = _witnesses(seen.lazy()).collect()
    fresh = store.source.read(witnesses["userid"].unique().to_list(), store.stored(tables)).users
    differing = witnesses.join(fresh, on="userid", how="semi").join(
        _references(fresh.lazy(), changed).collect(), on=witnesses.columns, how="anti"
    )
    return _users_of(tables, set(differing["id"]))


def _references(users: pl.LazyFrame, ids: Collection[str]) -> pl.LazyFrame:
    def of(role: str, values: list[str]) -> pl.LazyFrame:
        rows = users.select("userid", id=role, values=pl.struct(values).hash())
        return (rows.explode("id") if USER[role].is_nested() else rows).filter(pl.col("id").is_in(list(ids)))

    return pl.concat(of(*role) for role in _ROLES.items())


def _witnesses(references: pl.LazyFrame) -> pl.LazyFrame:
    return references.filter(pl.int_range(pl.len()).over("id", "values") < _WITNESSES)


def _users_of(tables: UserTables, ids: set[str]) -> list[str] | None:
    users: list[str] = []
    for span in tables.spans() if ids else ():
        users += _references(tables.users(span), ids).collect()["userid"].unique().to_list()
        if len(users) > MOST_USERS:
            return None
    return users

import time

import polars as pl
import pytest

from cache_platform.errors import PlatformError
from cache_platform.stores.ring import RING


def reader(world, table="user", columns=("id", "firstname")):
    wanted = dict.fromkeys(columns, pl.String)
    return world.connections().cassandra.table(world.keyspace, "cassandra_keyspace", table, wanted, ["id"])


def test_rows_that_were_written_with_many_nulls_are_read_in_smaller_pages(world):
    """Each null is a tombstone, even in a column that is not asked for, and Cassandra fails a page at 100,000."""
    columns = world.database.session.execute(f"SELECT * FROM {world.keyspace}.user").column_names
    world.put("user", *(dict.fromkeys(columns) | {"id": f"u{n}", "firstname": "A"} for n in range(3000)))
    assert sorted(reader(world).between(RING)["id"]) == sorted(f"u{n}" for n in range(3000))


def test_a_query_that_cassandra_refuses_says_why(world):
    world.database.session.execute(f"CREATE TABLE {world.keyspace}.passing (id text PRIMARY KEY)")
    table = reader(world, "passing", ["id"])
    world.database.session.execute(f"DROP TABLE {world.keyspace}.passing")
    with pytest.raises(PlatformError, match=r"Cassandra refused a query.*passing"):
        table.between(RING)


def test_the_cap_on_rows_is_shared_by_all_lanes(world):
    world.put("user", *({"id": f"u{n}"} for n in range(200)))
    world.set(cassandra_rows_per_second=200)
    table, began = reader(world), time.monotonic()
    assert len(pl.concat(table.scan())) == 200
    assert time.monotonic() - began >= 1  # a floor, which no slow machine can break

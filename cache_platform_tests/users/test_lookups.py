import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from cache_platform.users.cassandra_source import Lookups

ids = st.text("aB0é中", max_size=2)


@given(st.lists(ids, unique=True), st.lists(st.none() | ids))
def test_every_organisation_that_is_asked_for_comes_once(known, asked):
    table = pl.DataFrame(
        {"id": known, "orgname": [f"of {org}" for org in known]}, dict.fromkeys(("id", "orgname"), pl.String)
    )
    found = Lookups(pl.DataFrame(), table).organisations(pl.Series(asked, dtype=pl.String)).rows()
    assert sorted(row for row in found if row[0] in asked) == sorted(
        (org, f"of {org}") for org in known if org in asked
    )
    assert len(found) <= len(asked)

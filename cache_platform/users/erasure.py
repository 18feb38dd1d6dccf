"""Drops from the users' tables what is superseded, and with it all that they still hold of deleted users."""

import polars as pl

from cache_platform.stores.delta import retried_on_conflict
from cache_platform.users import rules
from cache_platform.users.store import UserStore
from cache_platform.users.tables import newest_app_values


@retried_on_conflict
def erase_and_prune(store: UserStore) -> int:
    """Returns how many users were erased from the rebuilt table. The old files stay until they are vacuumed."""
    with store.ledger.rewriting().awaited():
        tables = store.tables()
        tables.log.rewrite(tables.log.files, tables.newest)
        # A row that says "forget" must outlive the rows that it hides, so both go in one commit.
        tables.app.rewrite(tables.app.files, newest_app_values)

        tables, erased = store.tables(), 0
        for file in tables.base.files:
            ended = tables.newest(tables.log.scan(file.span)).filter(pl.col("gone") | rules.is_deleted).collect()
            rows = tables.base.scan(files=[file])
            named = rows.filter(~rules.is_deleted).join(ended.lazy(), on="userid", how="semi")
            if count := named.select(pl.len()).collect().item():
                kept = rows.join(ended.lazy(), on="userid", how="anti").collect()
                scrubbed = ended.filter(~pl.col("gone")).drop("gone")
                tables.base.commit([tables.base.stage(pl.concat([kept, scrubbed]).sort("token"))], [file])
                erased += count
    return erased

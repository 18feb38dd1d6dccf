"""What exists only in the cache that Sunbird's jobs kept: login types, and guests' sign-in types."""

from collections.abc import Iterator

import polars as pl

from cache_platform.progress import counting
from cache_platform.stores.delta import PIECE_ROWS
from cache_platform.users import hashes
from cache_platform.users.app_values import APP, Said
from cache_platform.users.cache import UserCache
from cache_platform.users.fields import APP_FIELDS

INHERITED_ETS = -1  # older than any event


def inherited(cache: UserCache) -> Iterator[pl.DataFrame]:
    """As `APP_VALUE` rows."""
    rows, has_heard = list[Said](), cache.redis.call("EXISTS", APP)  # from us, if the data directory was lost

    def frame() -> pl.DataFrame:
        values = cache.app.rows(rows).sort("token")
        cache.app.write(values.filter(field="usersignintype"))  # so that a profile's write keeps them
        rows.clear()
        return values

    with counting("cached users taken in") as advance:
        for ids in cache.ids():
            for user, fields in cache.fields(ids, (*APP_FIELDS, "rootorgid")):
                if fields.pop("rootorgid", None):
                    fields.pop("usersignintype", None)
                for field, text in fields.items():
                    if value := hashes.meaning(field, text):
                        rows.append((user, field, INHERITED_ETS, value))
            rows += cache.app.read(ids) if has_heard else []
            advance(len(ids))
            if len(rows) >= 10 * PIECE_ROWS:
                yield frame()
    if rows:
        yield frame()

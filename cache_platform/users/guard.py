"""What keeps a wrong keyspace or an emptied table from wrecking a live cache."""

from collections import Counter
from itertools import chain

import polars as pl

from cache_platform.users import hashes
from cache_platform.users.cache import UserCache
from cache_platform.users.fields import APP_FIELDS, CACHED

SAMPLE_SIZE = 2000
LOSING_SHARE, LOSING_USERS = 0.05, 100
CONFIRM = "If that is right, run `cache-platform rebuild --confirm`, or set `confirm` in a new run's config."


class Sample:
    """Some users of the live cache, and the fields in which each has a value."""

    def __init__(self, cache: UserCache) -> None:
        ids: list[str] = []
        for chunk in cache.ids():  # Redis scans in hash order, so the first keys are a fair sample
            ids += chunk
            if len(ids) >= SAMPLE_SIZE:
                break
        profiles = cache.profiles(ids)
        self._valued = {
            user: [f for f in CACHED if f not in APP_FIELDS and hashes.meaning(f, fields.get(f)) is not None]
            for user, fields in profiles.items()
        }
        self._ids = pl.Series(list(profiles), dtype=pl.String).implode()
        self.size = len(profiles)
        self.cached_users = (
            int(cache.redis.call("DBSIZE") * self.size / len(ids)) if len(ids) >= SAMPLE_SIZE else self.size
        )

    def losses(self, users: pl.DataFrame) -> list[list[str]]:
        """For each sampled user whom these rows would cost a value, the fields lost."""
        rows = users.filter(pl.col("userid").is_in(self._ids)).to_dicts()
        lost = [[field for field in self._valued[row["userid"]] if row[field] is None] for row in rows]
        return [fields for fields in lost if fields]


def size_objection(users: int, before: int) -> str | None:
    if users == 0:
        return "The source has no users."
    if users < before / 2 or before - users > max(before // 10, LOSING_USERS):
        return f"The source has {users:,} users, and the last table had {before:,}."
    return None


def loss_objection(losses: list[list[str]], sampled: int, cached_users: int) -> str | None:
    share = len(losses) / max(sampled, 1)
    if share <= LOSING_SHARE or share * cached_users <= LOSING_USERS:
        return None
    worst = ", ".join(field for field, _ in Counter(chain(*losses)).most_common(3))
    return f"About {share:.0%} of the {cached_users:,} cached users would lose a value (mostly {worst})."

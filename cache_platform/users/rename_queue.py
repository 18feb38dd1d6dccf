"""The organisations and locations whose users have yet to be looked at. The queue is in Redis, so it outlives a run."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Executor, Future

from cache_platform.parallel import is_done_by
from cache_platform.stores.ledger import Fence, Lease
from cache_platform.stores.redis import OURS
from cache_platform.users.renames import stale_users
from cache_platform.users.store import UserStore

RENAMED = f"{OURS}renamed"
IDS_AT_ONCE = 5000


class RenameQueue:
    """Finding their users reads the whole table, so it happens on a thread of its own while events go on."""

    def __init__(self, store: UserStore, beside: Executor, flush: Callable[[], None]) -> None:
        """The search and the new reading both consult the table, so `flush` first gives it all that the cache has."""
        self._store, self._redis, self._beside, self._flush = store, store.cache.redis, beside, flush
        self._search: Future[list[str] | None] | None = None
        self._covered = set[str]()  # the ids that the search under way will have settled
        self._rest_until = 0.0

    def add(self, ids: Collection[str]) -> None:
        self._redis.call("SADD", RENAMED, *ids)
        self._covered.difference_update(ids)  # it may have read the name before this change

    def is_empty(self) -> bool:
        return not self._redis.call("EXISTS", RENAMED)

    def is_searching(self) -> bool:
        return self._search is not None

    def settle(self, fence: Fence, seconds: float) -> Counter[str]:
        """Write the users that searches find within this time, and start the next."""
        counts, deadline = Counter[str](), time.monotonic() + seconds
        while search := self._search or self._next_search(at_once=seconds > 0):
            self._search = search
            if not is_done_by(search, deadline):
                break
            if (stale := search.result()) is None:
                fence.note(rebuild_wanted=self._store.ledger.take_ticket())
                counts["rebuilds_wanted"] += 1
            elif stale:
                self._flush()
                counts["users_renamed"] += self._store.refresh(stale, fence=fence)["written"]
            if self._covered:
                self._redis.call("SREM", RENAMED, *self._covered)
            self._search = None
        return counts

    def _next_search(self, at_once: bool) -> Future[list[str] | None] | None:
        is_resting = time.monotonic() < self._rest_until and not at_once
        if is_resting or not (ids := self._redis.call("SRANDMEMBER", RENAMED, IDS_AT_ONCE)):
            return None
        if not self._store.tables().ticket and Lease(self._redis, "rebuild").is_held():
            return None  # the first rebuild may have the old name, and its users cannot be found until it publishes
        self._covered = {raw.decode() for raw in ids}
        return self._beside.submit(self._users_of, list(self._covered))

    def _users_of(self, ids: list[str]) -> list[str] | None:
        self._flush()
        began = time.monotonic()
        stale = stale_users(self._store, ids)
        self._rest_until = began + 10 * (time.monotonic() - began)  # a tenth of the time, however large the table
        return stale

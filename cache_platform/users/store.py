"""The user cache and its tables as one thing: moving in, filling the cache, and reading some users afresh."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import polars as pl

from cache_platform.errors import SupersededError
from cache_platform.frames import conformed
from cache_platform.parallel import ahead
from cache_platform.progress import counting, total
from cache_platform.stores.connections import Connections
from cache_platform.stores.ledger import Fence, Lease
from cache_platform.stores.pairing import pair
from cache_platform.stores.redis import chunks
from cache_platform.stores.ring import Span, selecting
from cache_platform.streams.journal import Journal
from cache_platform.users import hashes
from cache_platform.users.api_source import ApiSource
from cache_platform.users.cache import WRITTEN_FROM, BelowFloorError, UserCache
from cache_platform.users.cassandra_source import CassandraSource
from cache_platform.users.fields import UPDATE
from cache_platform.users.move_in import inherited
from cache_platform.users.source import READS_AT_ONCE, Reading, Source, Stored
from cache_platform.users.tables import UserTables, stamped

FILL_THREADS = 6  # enough to keep Redis's one thread busy; each more costs memory, and makes its readers wait longer


class Fresh(NamedTuple):
    """A reading of the source, with its ticket."""

    ticket: int
    reading: Reading
    again: Callable[[], "Fresh"]


class Refreshed(NamedTuple):
    """Rows that the cache has, and that the logs have yet to get."""

    updates: pl.DataFrame
    forgotten: pl.DataFrame
    reading: Reading


class UserStore:
    name = "users"

    def __init__(self, connections: Connections) -> None:
        self.connections = connections
        self.cache = UserCache(connections.redis("user"))
        self.ledger = self.cache.ledger

    @cached_property
    def source(self) -> Source:
        kind = ApiSource if self.connections.settings.user_source == "api" else CassandraSource
        return kind(self.connections)

    def tables(self) -> UserTables:
        return UserTables(self.connections.root)

    def needs_restore(self) -> bool:
        """Whether Redis has lost data, or a published table never reached it."""
        tables = self.tables()
        lost = self.ledger.lost_data(tables.highest_ticket, Journal(self.connections.root, "users").batch("user"))
        return lost or self.ledger.number("filled") < tables.ticket

    def prepare(self) -> UserTables:
        """Before any write: make Redis's counters agree with the tables, and move in if we have not yet."""
        pair(self.connections.root, "user", self.cache.redis)
        tables = self.tables()
        self.ledger.catch_up(tables.highest_ticket, Journal(self.connections.root, "users").batch("user"))
        self.cache.raise_floor(tables.ticket)
        if not tables.app.mark("moved_in"):
            with Lease(self.cache.redis, "move_in").awaited():
                if not (app := self.tables().app).mark("moved_in"):
                    app.commit([app.stage(values) for values in inherited(self.cache)], marks={"moved_in": 1})
            return self.tables()
        return tables

    def make_ready(self) -> None:
        """Before writing single users: `prepare`, and restore the cache if Redis has lost data."""
        self.prepare()
        if self.ledger.restore_is_due():
            self.restore()

    def restore(self) -> int:
        """Write the table as of now to the cache, each row under its own ticket. Returns the number of users."""

        def write(span: Span) -> int:
            updates = tables.updates(span).select(WRITTEN_FROM).collect()
            try:
                self.cache.fill(updates)
            except BelowFloorError:
                if self.tables().ticket > tables.ticket:
                    raise SupersededError("A rebuild has been published meanwhile, and fills the cache.") from None
                later = "The cache is from a later rebuild than this user table. Run `cache-platform rebuild`."
                raise SupersededError(later) from None
            self.restore_app_values(tables.app_values(span).collect())
            return len(updates) - int(updates["gone"].sum())

        with self.ledger.filling():
            tables = self.prepare()
            with self.ledger.whole_after(tables.ticket):
                return total("users cached", ahead(write, tables.spans(), FILL_THREADS), tables.base.rows)

    def finish_removals(self, tables: UserTables) -> None:
        """Take from the cache those whom the log calls gone. A rebuild's ticket would hide those rows for good."""
        may_write = pl.col("ticket") >= self.ledger.number("floor")
        for span in tables.spans():
            self.cache.write(tables.newest(tables.log.scan(span)).filter("gone", may_write).collect())

    def uncached(self) -> tuple[int, list[str]]:
        """How many users of the table have no hash, and a few of them."""

        def absent(span: Span) -> list[str]:
            keys = tables.users(span).select(hashes.KEY_PREFIX + pl.col("userid")).collect().to_series()
            return [key.removeprefix(hashes.KEY_PREFIX) for key in self.cache.redis.absent(keys.to_list())]

        tables, count, examples = self.tables(), 0, list[str]()
        for missing in ahead(absent, tables.spans(), threads=4):
            count, examples = count + len(missing), (examples + missing)[:10]
        return count, examples

    def stored(self, tables: UserTables) -> Stored:
        """What we hold of some users: the table's row, else what Sunbird's jobs left in the cache."""

        def lookup(ids: Sequence[str], only: Sequence[str] = ()) -> pl.DataFrame:
            rows = tables.users_by_id(ids)
            return pl.concat([rows, self.cache.users(list(set(ids).difference(rows["userid"].to_list())), only)])

        return lookup

    def read(self, ids: Sequence[str], stored: Stored, deleted: Collection[str] = ()) -> Fresh:
        ticket = self.ledger.take_ticket()  # before the read, so that a later ticket means a later read
        return Fresh(ticket, self.source.read(ids, stored, deleted), lambda: self.read(ids, stored, deleted))

    def write(
        self, fresh: Fresh, removable: Callable[[Reading], Sequence[str]], fence: Fence | None = None
    ) -> Refreshed:
        """Write what was read to the cache. `removable` picks the absent users to remove."""
        updates = conformed(fresh.reading.users.with_columns(ticket=fresh.ticket, gone=False), UPDATE)
        if gone := removable(fresh.reading):
            updates = pl.concat([updates, stamped(gone, fresh.ticket, UPDATE)])
        try:
            removed = self.cache.write(updates, fence)
            if erased := fresh.reading.erased:
                # No later read can tell this again. A rebuild either finds it in the cache, or loses to this ticket.
                again = updates.filter(pl.col("userid").is_in(erased))
                again = again.with_columns(ticket=pl.lit(self.ledger.take_ticket(), pl.Int64))
                self.cache.write(again, fence)
                updates = pl.concat([updates, again])
        except BelowFloorError:
            return self.write(fresh.again(), removable, fence)
        return Refreshed(updates, self.cache.app.forgetting(removed), fresh.reading)

    def restore_app_values(self, values: pl.DataFrame) -> None:
        if refused := self.cache.app.write(values):
            self.tables().app.append(self.cache.app.forgetting(refused))

    def refresh(self, ids: Sequence[str], most_removals: float = 0, fence: Fence | None = None) -> Counter[str]:
        """Read these users again, into the cache and the log. Those whom the source lacks go, up to a number."""
        tables, counts = self.tables(), Counter[str]()

        def removable(reading: Reading) -> Sequence[str]:
            cached = len(self.cache.profiles(reading.absent))
            allowed = most_removals > 0 and counts["removed"] + cached <= most_removals
            counts["removed" if allowed else "not_removed"] += cached
            if not (allowed and reading.absent):
                return ()
            # A guest has no source row either, and one whose hash is lost must not be forgotten for that.
            span, wanted = selecting("userid", reading.absent)
            in_app = tables.app_values(span).filter(wanted).collect()["userid"].to_list()
            guests = set(in_app).difference(stored(in_app)["userid"].to_list())
            return [user for user in reading.absent if user not in guests]

        batches, stored = chunks(ids, self.source.batch_size), self.stored(tables)
        with counting("users read", len(ids)) as advance:
            for fresh in ahead(lambda batch: self.read(batch, stored), batches, READS_AT_ONCE):
                done = self.write(fresh, removable, fence)
                tables.log.append(done.updates)
                tables.app.append(done.forgotten)
                users, absent, hidden, failed, _ = done.reading
                counts.update(written=len(users), not_found=len(absent), hidden=len(hidden), failed=len(failed))
                advance(len(users) + len(absent) + len(hidden) + len(failed))
        return counts

"""The user updater: AUDIT events make it read users again, through the rebuild's own transform."""

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import wait
from functools import partial

import polars as pl

from cache_platform.errors import PlatformError
from cache_platform.parallel import thread_pool
from cache_platform.settings import variable
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import Table
from cache_platform.stores.kafka import Message
from cache_platform.stores.ledger import STATE
from cache_platform.stores.unlogged import Unlogged
from cache_platform.streams.batches import Batch, Checkpoint, batches
from cache_platform.streams.messages import DeadLetter
from cache_platform.streams.updater import Fences, Outcome, Updater
from cache_platform.users import guard
from cache_platform.users.events import Asks, asks_of
from cache_platform.users.rename_queue import RenameQueue
from cache_platform.users.source import READS_AT_ONCE, Reading
from cache_platform.users.store import Fresh, UserStore

Work = tuple[Asks, Callable[[], Fresh] | None]


class UserUpdater(Updater[Work]):
    name = "users"
    caches = ("user",)
    topic_suffix = "telemetry.audit"
    after_a_gap = "Run `cache-platform rebuild` to make up for them."

    def __init__(self, connections: Connections, confirmed: bool = False) -> None:
        super().__init__(connections, confirmed)
        self._store = UserStore(connections)
        self._renames = RenameQueue(self._store, self.beside, self.flush)
        self._floor = 0

    def upstream_group(self) -> str:
        return self.settings.upstream_user_group or f"{self.settings.need('env')}-user-cache-updater-group"

    def begin(self) -> None:
        self._store.make_ready()
        tables = self._store.tables()
        self._updates, self._app_values = Unlogged(tables.log), Unlogged(tables.app)

    def prepare(self, messages: Sequence[Message]) -> Work:
        asks = asks_of(messages, self.settings.profile_producers)
        if asks.renamed:
            self._store.source.forget()
        return asks, partial(self._read, asks) if asks.to_read else None

    def batches(self, at: Checkpoint) -> Generator[Batch[Work], None, None]:
        most = self._store.source.batch_size
        # Whichever read ends first, the tickets let only the later one stand.
        with thread_pool(READS_AT_ONCE) as readers:
            for batch in batches(self.topic, at, most, self.prepare):
                asks, read = batch.work
                reading = readers.submit(read) if read else None
                yield batch._replace(work=(asks, reading.result if reading else None))
                # A small batch costs nearly as much as a larger one, so with no backlog more of them would only queue.
                if reading and batch.messages < most and not batch.lag:
                    wait([reading])

    def write(self, work: Work, fences: Fences) -> Outcome:
        (asks, read), fence = work, fences.get("user")
        outcome = Outcome(asks.counts, asks.dead)
        if read:
            removed = set[str]()
            done = self._store.write(read(), lambda reading: self._removable(reading, removed), fence)
            self._updates.add(done.updates)
            self._app_values.add(done.forgotten)
            users, absent, hidden, failed, _ = done.reading
            outcome.counts.update(users_read=len(users), users_removed=len(removed), users_hidden=len(hidden))
            outcome.counts.update(users_not_found=len(absent) - len(removed))
            blamed = {id(m): (m, why) for user, why in failed.items() for m in asks.to_read[user]}
            outcome.dead += [DeadLetter.of(m, f"the API fails on this user: {why}") for m, why in blamed.values()]
            outcome.counts["applied"] -= len(blamed)
        if asks.app_values:
            app = self._store.cache.app
            values = app.rows([(*key, *said) for key, said in asks.app_values.items()])
            self._app_values.add(pl.concat([values, app.forgetting(app.write(values, fence))]))
        if asks.renamed:
            self._renames.add(asks.renamed)
        return outcome

    def flush(self) -> None:
        self._updates.flush()
        self._app_values.flush()

    def settle(self, fences: Fences, seconds: float) -> Counter[str]:
        return self._renames.settle(fences["user"], seconds)

    def is_settling(self) -> bool:
        return self._renames.is_searching()

    def has_work_left(self) -> bool:
        return not self._renames.is_empty()

    def last_full_read(self) -> int:
        return self._store.tables().ticket

    def logs(self) -> dict[str, list[Table]]:
        tables = self._store.tables()
        return {"user": [tables.log, tables.app]}

    def _read(self, asks: Asks) -> Fresh:
        # A rebuild may have seen a rename whose event was dropped, and a remembered name must not undo that.
        if (floor := self.ledger.number("floor")) != self._floor:
            self._store.source.forget()
            self._floor = floor
        return self._store.read(list(asks.to_read), partial(self._stored, asks.created), asks.deleted)

    def _stored(self, created: set[str], ids: Sequence[str], only: Sequence[str] = ()) -> pl.DataFrame:
        """The cache's values, which are the newest and the quickest to get. For a hash that is lost, the table's."""
        cached = self._store.cache.users(ids, only)
        rootless = set(ids).difference(cached.drop_nulls("rootorgid")["userid"].to_list(), created)
        if not (lost := rootless.difference(self._store.cache.profiles(list(rootless)))):
            return cached
        return pl.concat([cached, self._store.tables().users_by_id(list(lost))]).unique("userid", keep="last")

    def _removable(self, reading: Reading, removed: set[str]) -> Sequence[str]:
        """The absent users, once it is clear that they do not mean a wrong keyspace or an emptied table."""
        if not self._store.source.absence_removes:
            return ()
        removed.update(self._store.cache.profiles(reading.absent))
        before = self.ledger.number("removals")
        excess = 0 if self.confirmed else max(before + len(removed) - int(len(reading.users) * guard.LOSING_SHARE), 0)
        if excess > guard.LOSING_USERS and removed:
            raise PlatformError(
                f"Halted: over {guard.LOSING_USERS} cached users are missing from Cassandra. Check"
                f" {variable('cassandra_keyspace')}, or remove them with `cache-platform sync users --confirm`."
            )
        if excess != before:
            self._store.cache.redis.call("HSET", STATE, "removals", excess)
        return reading.absent

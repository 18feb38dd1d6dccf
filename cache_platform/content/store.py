"""The content or the dial code cache and its tables as one thing: merging, moving in, restoring and folding."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import chain

import polars as pl

from cache_platform.content.cache import Edit, EntryCache, Stored
from cache_platform.content.entry import INHERITED, Entry, Stamps, checksum, decode_stamps, encode, parsed
from cache_platform.content.events import Changes
from cache_platform.content.properties import mistyped, typed
from cache_platform.content.tables import EntryTables, as_rows, as_stored, entry_log
from cache_platform.progress import total
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import retried_on_conflict
from cache_platform.stores.ledger import Fence, Lease
from cache_platform.stores.pairing import pair
from cache_platform.stores.unlogged import Unlogged
from cache_platform.streams.journal import Journal

DELETES_REMEMBERED = timedelta(days=14)
HELD_BYTES = 32 * 2**20
FIRST_TICKET = 1


class EntryStore:
    def __init__(self, connections: Connections, cache: str) -> None:
        self.connections, self.kind = connections, cache
        self.name = "content" if cache == "content" else "dialcodes"
        self.with_dates = cache == "content"  # a dial code's dates stay as they came
        self.cache = EntryCache(connections.redis(cache))
        self.ledger = self.cache.ledger
        self._unlogged = Unlogged(entry_log(connections.root, cache))

    def tables(self) -> EntryTables:
        return EntryTables(self.connections.root, self.kind)

    def needs_restore(self) -> bool:
        return self.ledger.lost_data(*self._recorded()) or self.cache.stamps_are_evicted()

    def make_ready(self) -> None:
        """Before any write: restore the cache if Redis has lost data, and move in if we have not yet."""
        self._catch_up()
        if self.ledger.restore_is_due():
            self.restore()
        if not self.tables().log.mark("moved_in"):
            with self.loading().awaited():
                if not self.tables().log.mark("moved_in"):
                    total(f"cached {self.name} taken in", map(self.take_in, self.cache.keys()))
                    self.flush(moved_in=1)

    def loading(self) -> Lease:
        """Held while a load, or moving in, leaves many entries unlogged."""
        return Lease(self.cache.redis, "move_in")

    def merge(self, changes: Changes, fence: Fence | None = None) -> None:
        """Apply changes to the cache now. The rows reach the log by `flush`."""
        damaged: list[str] = []
        mended: dict[str, tuple[Stored, int]] | None = None

        def merged(stored: Stored, ticket: int) -> Stored | None:
            key, document, raw_stamps = stored.key, stored.document, stored.stamps
            stamps = decode_stamps(raw_stamps) if raw_stamps else None
            if stamps and stamps.checksum != checksum(document):
                # Evicted or overwritten. Merging into what is left would put the damage in the table too.
                if mended is None:
                    damaged.append(key)
                    return None
                if key in mended:
                    row = mended[key][0]
                    document, stamps = row.document, decode_stamps(row.stamps or b"[]")
            entry = Entry(document, stamps, self.with_dates)
            for change in changes[key]:
                change.apply(entry)
            return _stamped(key, None if entry.properties is None else encode(entry.properties), entry.stamps, ticket)

        self._edit(list(changes), merged, fence)
        if damaged:
            self.flush()
            mended = as_stored(self.tables().rows_by_id(damaged))
            self._edit(list(mended.keys() | damaged), merged, fence)

    def take_in(self, keys: Sequence[str], repairing: bool = False) -> int:
        """Copy these entries from the cache to the log."""
        overwritten: dict[str, Stored] = {}

        def copied(stored: Stored, ticket: int) -> Stored | None:
            stamps = decode_stamps(stored.stamps) if stored.stamps else Stamps(base=INHERITED)
            deleted = stored.document is None and stored.stamps and stamps.checksum is None
            document, properties = stored.document, parsed(stored.document)
            if properties is None and not deleted:
                return None
            if not repairing and stored.stamps and stamps.checksum != checksum(document):
                # Redis must go on showing it as damaged, since another data directory may know what it was.
                overwritten[stored.key] = _stamped(stored.key, document, stamps, FIRST_TICKET)
                return None
            if repairing and properties and mistyped(properties, self.with_dates):
                document = encode(typed(properties, self.with_dates))
            return _stamped(stored.key, document, stamps, ticket)

        count = self._edit(keys, copied)
        self._unlogged.add(as_rows(list(overwritten.values()), FIRST_TICKET))
        return count + len(overwritten)

    def write_back(self, rows: pl.DataFrame) -> int:
        """Write table rows to the cache, each unless the cache has a sound, later version."""
        wanted = as_stored(rows)

        def restored(stored: Stored, _: int) -> Stored | None:
            row, ticket = wanted[stored.key]
            stamps = decode_stamps(stored.stamps) if stored.stamps else Stamps()
            later = stamps.ticket > ticket and stamps.checksum == checksum(stored.document)
            return None if later or (stored == row and row.document) else row

        for _ in self.cache.edit(list(wanted), restored):
            pass
        return rows["document"].count()

    def restore(self) -> int:
        """Write the table as of now to the cache. Returns the number of entries."""
        with self.ledger.filling():
            self._catch_up()
            tables = self.tables()
            with self.ledger.whole_after(0):
                return total(f"{self.name} cached", (self.write_back(tables.rows(s).collect()) for s in tables.spans()))

    def uncached(self) -> tuple[int, list[str]]:
        """How many entries of the table have no key, and a few of them."""
        tables, count, examples = self.tables(), 0, list[str]()
        for span in tables.spans():
            keys = tables.rows(span).drop_nulls("document").select("id").collect().to_series().to_list()
            # One that was deleted a moment ago, and is not yet in the log, is not missing.
            absent = chain.from_iterable(self.cache.read(self.cache.redis.absent(keys)))
            missing = [e.key for e in absent if not e.stamps or decode_stamps(e.stamps).checksum is not None]
            count, examples = count + len(missing), (examples + missing)[:10]
        return count, examples

    def flush(self, **marks: int) -> None:
        self._unlogged.flush(**marks)

    @retried_on_conflict
    def fold(self, now: datetime) -> int:
        """Move the log's rows into the table, and forget old deletes. Returns the number of entries."""
        self.make_ready()
        with self.ledger.rewriting().awaited():
            tables, entries = self.tables(), 0

            def pieces() -> Iterable[pl.DataFrame]:
                nonlocal entries
                for span in tables.spans():
                    rows = tables.rows(span).sort("token").collect()
                    expired = pl.col("document").is_null() & (pl.col("written") < now - DELETES_REMEMBERED)
                    self._forget(rows.filter(expired))
                    entries += rows["document"].count()
                    yield rows.filter(~expired)

            tables.base.replace(pieces())
            if tables.log.files:
                tables.log.commit([], tables.log.files)
        return entries

    def _forget(self, deletes: pl.DataFrame) -> None:
        old = as_stored(deletes)
        for _ in self.cache.edit(list(old), lambda s, _: Stored(s.key, None, None) if s == old[s.key][0] else None):
            pass

    def _edit(self, keys: Sequence[str], edit: Edit, fence: Fence | None = None) -> int:
        count = 0
        for written, ticket in self.cache.edit(keys, edit, fence):
            count += len(written)
            if written:
                self._unlogged.add(as_rows(written, ticket))
            if self._unlogged.size > HELD_BYTES:
                self.flush()
        return count

    def _catch_up(self) -> None:
        pair(self.connections.root, self.kind, self.cache.redis)
        self.cache.note_eviction()
        self.ledger.catch_up(*self._recorded())

    def _recorded(self) -> tuple[int, int]:
        return self.tables().highest_ticket, Journal(self.connections.root, "content").batch(self.kind)


def _stamped(key: str, document: bytes | None, stamps: Stamps, ticket: int) -> Stored:
    stamps.ticket, stamps.checksum = ticket, checksum(document)
    return Stored(key, document, encode(stamps))

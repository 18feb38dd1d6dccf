"""A rebuild: plan it, stage each shard's files, judge them, then publish them all at once or not at all."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import polars as pl

from cache_platform import text_files
from cache_platform.errors import PlatformError, SupersededError
from cache_platform.parallel import merged
from cache_platform.progress import counting
from cache_platform.stores.cassandra import LANES
from cache_platform.stores.delta import File, Table
from cache_platform.stores.ledger import Lease
from cache_platform.stores.ring import RING, Span
from cache_platform.stores.spill import IdSet
from cache_platform.users import guard, rules
from cache_platform.users.cassandra_source import CassandraSource, Lookups, Piece
from cache_platform.users.fields import APP_VALUE, DELETED, UPDATE
from cache_platform.users.store import UserStore
from cache_platform.users.tables import UserTables, stamped

EXAMPLES = 20
Lookup = Literal["locations", "organisations"]


class Shard(NamedTuple):
    span: Span
    ticket: int
    lease: str
    began: float
    lookups: dict[Lookup, list[File]]  # as they were planned on, whatever another run copies later


class _Piece(NamedTuple):
    span: Span
    users: pl.DataFrame
    source_rows: int
    gone: list[str]
    unread: int = 0


@dataclass
class Staged:
    """Uncommitted files and what is known of them. Dagster stores this between steps, so it holds no names."""

    shard: Shard
    spans: list[Span] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    gone_files: list[File] = field(default_factory=list)
    forget_files: list[File] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    malformed: list[tuple[str, str]] = field(default_factory=list)
    losses: list[list[str]] = field(default_factory=list)
    sampled: int = 0
    cached_users: int = 0

    def by_table(self, tables: UserTables) -> list[tuple[Table, list[File]]]:
        return [(tables.base, self.files), (tables.log, self.gone_files), (tables.app, self.forget_files)]

    def add(self, other: "Staged") -> None:
        self.spans += other.spans
        self.files += other.files
        self.gone_files += other.gone_files
        self.forget_files += other.forget_files
        self.counts.update(other.counts)
        self.malformed = (self.malformed + other.malformed)[:EXAMPLES]
        self.losses += other.losses
        self.sampled, self.cached_users = max(self.sampled, other.sampled), max(self.cached_users, other.cached_users)


def copy_lookup(store: UserStore, name: Lookup) -> int | None:
    """Copy a small table from Cassandra, and return its size. The API source needs none."""
    if not isinstance(source := store.source, CassandraSource):
        return None
    table = getattr(store.prepare(), name)
    ticket = store.ledger.take_ticket()
    table.replace([pl.concat(getattr(source, name).scan())], ticket=ticket)
    return int(table.rows)


def plan(store: UserStore) -> list[Shard]:
    lease = Lease(store.cache.redis, "rebuild")
    if not lease.take():
        raise PlatformError("Another rebuild is running. Try again when it has ended.")
    with lease.kept(release=False):
        tables = store.prepare()
        if store.needs_restore():
            store.finish_removals(tables)
        if isinstance(store.source, CassandraSource):
            # The rows will hold names from these copies, so they can be no newer than the older copy's ticket.
            used_up = max(tables.ticket, store.ledger.number("floor"))
            for name in get_args(Lookup):
                if getattr(tables, name).mark("ticket") <= used_up:
                    copy_lookup(store, name)
            tables = store.tables()
            ticket = min(tables.locations.mark("ticket"), tables.organisations.mark("ticket"))
        else:
            ticket = store.ledger.take_ticket()
    lookups = {name: getattr(tables, name).files for name in get_args(Lookup)}
    spans = RING.split(store.connections.settings.rebuild_shards)
    return [Shard(span, ticket, lease.token, time.time(), lookups) for span in spans]


def stage(store: UserStore, shard: Shard) -> Staged:
    lease = Lease(store.cache.redis, "rebuild", shard.lease)
    lease.resume()
    with lease.kept(release=False):
        tables, sample = store.tables(), guard.Sample(store.cache)
        if isinstance(source := store.source, CassandraSource):
            lookups = Lookups(**{n: getattr(tables, n).scan(files=f).collect() for n, f in shard.lookups.items()})
            scans = (source.scan(lane, lookups) for lane in shard.span.split(LANES))
            lanes: list[Iterator[_Piece]] = [map(partial(_with_missed, store, tables), scan) for scan in scans]
        else:
            lanes = [_asked(store, tables, shard.span)]
        total = Staged(shard, sampled=sample.size, cached_users=sample.cached_users)
        with counting("users read", int(tables.base.rows * shard.span.share) or None) as advance:
            for staged in merged([map(partial(_staged, tables, sample, shard), lane) for lane in lanes]):
                total.add(staged)
                advance(staged.counts["source_rows"])
        return total


def combined(shards: list[Staged]) -> Staged:
    whole = Staged(shards[0].shard)
    for shard in shards:
        whole.add(shard)
    return whole


def require_unpublished(tables: UserTables, staged: Staged) -> None:
    """Dagster can run the last step again by itself, and by then these files may be the table's own."""
    if tables.ticket >= staged.shard.ticket:
        raise SupersededError("This rebuild or a later one has been published already. For another, run all the steps.")


def incompleteness(store: UserStore, staged: Staged) -> str | None:
    """Why the staged files do not hold every source user exactly once, if they do not."""
    spans, tables = sorted(staged.spans), store.tables()
    if [RING.after, *(span.last for span in spans)] != [*(span.after for span in spans), RING.last]:
        return "The scan did not cover the whole token ring."
    if not all((table.folder / file.name).exists() for table, files in staged.by_table(tables) for file in files):
        return "Some of the scan's files are not in the data directory, as after a refusal. Run all the steps again."
    rows = tables.base.scan(files=staged.files).select(pl.len()).collect().item()
    if not rows == staged.counts["distinct"] == staged.counts["source_rows"]:
        counts = f"{rows:,} rows, {staged.counts['distinct']:,} distinct"
        return f"The source gave {staged.counts['source_rows']:,} users, but the new table has {counts}."
    return None


def objection(store: UserStore, staged: Staged) -> str | None:
    """Why an operator must confirm this table, if one must."""
    too_small = guard.size_objection(staged.counts["source_rows"], store.tables().base.rows)
    return too_small or guard.loss_objection(staged.losses, staged.sampled, staged.cached_users)


def publish(store: UserStore, staged: Staged) -> None:
    shard = staged.shard
    lease = Lease(store.cache.redis, "rebuild", shard.lease)
    lease.resume()
    with lease.kept(), store.ledger.rewriting().awaited():
        tables = store.tables()
        require_unpublished(tables, staged)
        for table, files in ((tables.log, staged.gone_files), (tables.app, staged.forget_files)):
            if files:
                table.commit(files)
        tables.base.commit(staged.files, mode="overwrite", marks={"ticket": shard.ticket})
        store.cache.raise_floor(shard.ticket)


def discard(store: UserStore, staged: Staged) -> None:
    for table, files in staged.by_table(store.tables()):
        table.discard(files)
    Lease(store.cache.redis, "rebuild", staged.shard.lease).release()


def just_these(store: UserStore, ids: list[str], file: str | None, confirm: bool) -> Counter[str]:
    """Read the listed users again. Those whom Cassandra no longer has are removed, but many only if confirmed."""
    listed = dict.fromkeys([*(user.strip() for user in ids), *(text_files.ids(Path(file)) if file else ())])
    most_removals = 0 if not store.source.absence_removes else math.inf if confirm else guard.LOSING_USERS
    store.make_ready()
    return store.refresh([user for user in listed if user], most_removals)


def _known(tables: UserTables, span: Span) -> pl.Series:
    return tables.users(span).select("userid").collect().to_series()


def _with_missed(store: UserStore, tables: UserTables, piece: Piece) -> _Piece:
    """A scan is no proof that a user is gone: ask for each that it missed, by key."""
    span, users, source_rows = piece
    missed = tables.users(span).select("userid").join(users.lazy(), on="userid", how="anti").collect(engine="streaming")
    gone: list[str] = []
    for some in missed.iter_slices(store.source.batch_size):
        reading = store.source.read(some["userid"].to_list(), store.stored(tables))
        users, source_rows = pl.concat([users, reading.users]), source_rows + len(reading.users)
        gone += reading.absent
    return _Piece(span, users.sort("token") if len(missed) else users, source_rows, gone)


def _asked(store: UserStore, tables: UserTables, within: Span) -> Iterator[_Piece]:
    """The API has no listing, so ask it for everyone in the table or the cache."""
    stored = store.stored(tables)
    with closing(IdSet(store.cache.ids())) as ids:
        for span in tables.spans(within):
            ids.add(_known(tables, span).to_list())
        for span in ids.spans(within):
            reading = store.source.read(ids.between(span).to_list(), stored)
            # Whom the API will not show stays as we have them, unless an event has scrubbed them meanwhile.
            unread = stored([*reading.hidden, *reading.failed])
            erased = store.cache.users(unread["userid"].to_list()).filter(status=DELETED)
            unread = pl.concat([unread, erased]).unique("userid", keep="last")
            users = pl.concat([reading.users, rules.scrubbed(unread)]).sort("token")
            yield _Piece(span, users, len(reading.users) + len(unread), [], len(reading.hidden) + len(reading.failed))


def _staged(tables: UserTables, sample: guard.Sample, shard: Shard, piece: _Piece) -> Staged:
    ticket = shard.ticket
    users = piece.users.with_columns(ticket=pl.lit(ticket, pl.Int64))
    if tables.app.files:
        users = rules.with_app_values(users.lazy(), tables.app_values(piece.span)).collect()
    gone = stamped(piece.gone, ticket, UPDATE)
    malformed = users.select("userid", "malformed").drop_nulls()
    counts = Counter(
        source_rows=piece.source_rows,
        distinct=users["userid"].n_unique(),
        deleted=int((users["status"] == DELETED).sum()),
        unresolved=int(users["unresolved"].sum()),
        malformed=len(malformed),
        removed=len(gone),
        unread=piece.unread,
    )
    return Staged(
        shard,
        spans=[piece.span],
        files=[tables.base.stage(users)] if len(users) else [],
        gone_files=[tables.log.stage(gone)] if piece.gone else [],
        forget_files=[tables.app.stage(stamped(piece.gone, ticket, APP_VALUE))] if piece.gone else [],
        counts=counts,
        malformed=malformed.head(EXAMPLES).rows(),
        losses=sample.losses(users) + sample.losses(gone),
    )

"""Compares every field of every user: source to table to cache. Only `repair` writes."""

import math
import random
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, count
from typing import Any

import polars as pl

from cache_platform.drift import SAMPLE, Difference, Findings, Seen, Suspects, confirmed
from cache_platform.errors import PlatformError
from cache_platform.parallel import merged
from cache_platform.stores.cassandra import LANES
from cache_platform.stores.ring import RING, Span, selecting
from cache_platform.stores.spill import IdSet
from cache_platform.streams.status import wait_until_logged
from cache_platform.users import guard, hashes, rules
from cache_platform.users.app_values import Said
from cache_platform.users.cache import as_hash
from cache_platform.users.cassandra_source import CassandraSource, Lookups, Piece
from cache_platform.users.fields import APP_FIELDS, CACHED, DELETED
from cache_platform.users.source import Reading
from cache_platform.users.store import UserStore
from cache_platform.users.tables import UserTables
from cache_platform.users.updater import UserUpdater

_COMPARED = [*CACHED, "username", "framework_other"]
_WAITS_FOR_RENAMES = 3  # the checkpoint passes a rename before its users do; but steady renames would never end
Row = dict[str, Any]


def check(store: UserStore, sampled: bool = False) -> Findings:
    tables, updater, waits = store.tables(), UserUpdater(store.connections), count()
    with closing((_sampled if sampled else _everyone)(store, tables)) as first_reading:
        findings = confirmed(
            first_reading,
            lambda ids: compare(store, ids),
            lambda: wait_until_logged(updater, and_settled=next(waits) < _WAITS_FOR_RENAMES),
            tables.base.root,
            store.name,
        )
    findings.table_is_empty = tables.is_empty
    return findings


def repair(store: UserStore, findings: Findings, confirm: bool) -> Counter[str]:
    """Read again just the users who differ. An orphan goes only when the source, asked by id, says that it is gone."""
    orphans = findings.by_class[Difference("cache", "orphan")]
    ask = "Nothing was changed. If that is right, run `cache-platform check users --repair --confirm`."
    if not confirm and orphans > guard.LOSING_USERS:
        raise PlatformError(f"Repair would remove {orphans:,} users from the cache. {ask}")
    if not confirm and findings.losing > max(guard.LOSING_USERS, findings.compared * guard.LOSING_SHARE):
        raise PlatformError(f"Repair would take values from {findings.losing:,} of {findings.compared:,} users. {ask}")
    store.make_ready()
    counts = Counter[str]()
    for ids in findings.ids:
        done = store.refresh(ids, math.inf if confirm else guard.LOSING_USERS)
        # Redis may have heard more from the app than the table, if an older copy of that has been put back.
        store.tables().app.append(store.cache.app.rows(store.cache.app.read(ids)))
        tables, (span, wanted) = store.tables(), selecting("userid", ids)
        if done["hidden"] or done["failed"]:  # the table is all that we know of them
            store.cache.write(tables.updates(span).filter(wanted).collect())
        store.restore_app_values(tables.app_values(span).filter(wanted).collect())
        counts.update(rewritten=len(ids) - done["removed"] - done["not_removed"], removed=done["removed"])
    return counts


def compare(store: UserStore, ids: Sequence[str]) -> Suspects:
    """Read these users from all three places, by id."""
    tables, (span, wanted) = store.tables(), selecting("userid", ids)
    reading = store.source.read(ids, store.stored(tables))
    return _compare(store, tables, reading, span, wanted, pl.Series(ids, dtype=pl.String))[1]


def _sampled(store: UserStore, tables: UserTables) -> Generator[tuple[int, Suspects], None, None]:
    known = tables.users(random.choice(tables.spans())).select("userid").collect().to_series()
    ids = list({*known.sample(min(SAMPLE, len(known))), *store.cache.random_ids(SAMPLE)})
    yield len(ids), compare(store, ids)


def _everyone(store: UserStore, tables: UserTables) -> Generator[tuple[int, Suspects], None, None]:
    source = store.source

    def scanned(piece: Piece) -> Iterator[tuple[int, Suspects]]:
        # Where the source has far fewer users than the cache or the table, its piece is too wide for memory.
        parts = max(cached.spans(piece.span), piece.span.split(len(tables.spans(piece.span))), key=len)
        for span in parts if len(parts) > 4 else [piece.span]:
            reading = Reading(piece.users.filter(span.holds))
            yield _compare(store, tables, reading, span, pl.lit(True), cached.between(span))

    def asked() -> Iterator[tuple[int, Suspects]]:
        for span in tables.spans():
            cached.add(tables.users(span).select("userid").collect().to_series().to_list())
        for span in cached.spans():
            ids = cached.between(span)
            yield _compare(store, tables, source.read(ids.to_list(), store.stored(tables)), span, pl.lit(True), ids)

    with closing(IdSet(store.cache.ids())) as cached:
        if isinstance(source, CassandraSource):
            lookups = Lookups(pl.concat(source.locations.scan()), pl.concat(source.organisations.scan()))
            scans = (source.scan(lane, lookups) for lane in RING.split(LANES))
            yield from merged([chain.from_iterable(map(scanned, scan)) for scan in scans])
        else:
            yield from asked()


def _compare(
    store: UserStore, tables: UserTables, reading: Reading, span: Span, wanted: pl.Expr, others: pl.Series
) -> tuple[int, Suspects]:
    """Whole frames pick out the users who may differ. Only those are then compared by meaning, one at a time."""
    said = tables.app_values(span).filter(wanted).collect()
    source = rules.with_app_values(reading.users.lazy(), said.lazy()).select(_COMPARED).collect()
    unread = {*reading.hidden, *reading.failed}
    doubtful = {*unread, *source.drop_nulls("framework_other")["userid"]}
    doubtful.update(store.cache.unlike(source.filter(pl.col("framework_other").is_null())))

    table = tables.users(span).filter(wanted).select(_COMPARED).collect()
    source = pl.concat([source, table.filter(pl.col("userid").is_in(list(unread)))])
    everyone = pl.concat([source["userid"], table["userid"], said["userid"], others]).unique()
    doubtful.update(everyone.filter(~everyone.is_in(source["userid"].implode())))
    if not tables.is_empty:
        doubtful.update(source["userid"].filter(~source.hash_rows().is_in(table.hash_rows().implode())))

    ids = sorted(doubtful)
    among = pl.col("userid").is_in(pl.Series(ids, dtype=pl.String).implode())
    source_rows, table_rows = ({row["userid"]: row for row in f.filter(among).to_dicts()} for f in (source, table))
    said, app = said.filter(among), dict[str, Row]()
    for user, field, value in said.select("userid", "field", "value").iter_rows():
        app.setdefault(user, {})[field] = value
    unlogged = {} if tables.is_empty else _unlogged(store.cache.app.read(ids), said)
    suspects: Suspects = {}
    for user, reply in zip(ids, store.cache.replies(ids), strict=True):
        fields = None if reply is None else as_hash(reply)
        row, held = source_rows.get(user), table_rows.get(user)
        found, loses = _in_cache(row, app.get(user, {}), fields) if row or user not in unread else ([], False)
        found += [] if tables.is_empty else _in_table(row, held)
        found += [Difference("table", "stale", field) for field in unlogged.get(user, {})]
        found += [Difference("cache", "unverifiable")] if user in unread else []
        if found:
            state = hash((str((row, held, app.get(user), unlogged.get(user))), frozenset((fields or {}).items())))
            suspects[user] = Seen(tuple(found), state, loses)
    return len(everyone), suspects


def _unlogged(heard: list[Said], logged: pl.DataFrame) -> dict[str, dict[str, int]]:
    """By user and field: the `ets` of what Redis has heard from the app, where a restore would lose it."""
    times = {(user, field): ets for user, field, ets in logged.select("userid", "field", "ets").iter_rows()}
    found: dict[str, dict[str, int]] = {}
    for user, field, ets, _ in heard:
        if ets > times.get((user, field), -math.inf):
            found.setdefault(user, {})[field] = ets
    return found


def _in_table(source: Row | None, table: Row | None) -> list[Difference]:
    if source and table:
        return [Difference("table", "stale", name) for name in _COMPARED if source[name] != table[name]]
    return [Difference("table", "missing" if source else "orphan")] if source or table else []


def _in_cache(source: Row | None, app: Row, fields: dict[str, str] | None) -> tuple[list[Difference], bool]:
    """How a hash differs from what it should be, and whether mending it would take a value away."""
    if fields is None:
        return [Difference("cache", "wrong_type")], False
    if not source and not hashes.is_guest(fields):
        return [Difference("cache", "orphan")], False
    if not fields:
        return [Difference("cache", "missing")] if source or app else [], False
    wanted = {name: source[name] for name in CACHED} if source else dict(app)
    wanted |= hashes.other_framework_fields(source["framework_other"] if source else None)
    names = {*wanted, *filter(hashes.is_ours, fields)}
    if source and source["status"] == DELETED:
        names.update(fields)
    else:  # what only the app can tell, and has not told us, cannot be called wrong
        untold = APP_FIELDS if not (source and source["rootorgid"]) else ["userlogintype"]
        names.difference_update(name for name in untold if name not in app and fields.get(name))
    stale, loses = [], False
    for name in sorted(names):
        if not hashes.says(name, fields.get(name), wanted.get(name)):
            stale.append(Difference("cache", "stale", name))
            loses |= wanted.get(name) is None and name != hashes.RETIRED
    return stale, loses

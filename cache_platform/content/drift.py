"""Compares the content or dial code cache with its table, and with the types readers need. Only `repair` writes."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing

import msgspec
import polars as pl

from cache_platform.content.cache import Stored
from cache_platform.content.entry import checksum, decode_stamps, parsed
from cache_platform.content.properties import DATES, LISTS, mistyped, typed
from cache_platform.content.store import EntryStore
from cache_platform.content.tables import EntryTables, as_stored
from cache_platform.content.updater import ContentUpdater
from cache_platform.drift import SAMPLE, Difference, Findings, Seen, Suspects, confirmed, same
from cache_platform.stores.redis import OURS
from cache_platform.stores.spill import IdSet
from cache_platform.streams.status import wait_until_logged

# Decodes only the properties that have a rule, so a sound entry is passed without building the rest.
_check_types = msgspec.json.Decoder(
    msgspec.defstruct("Typed", [(name, list, []) for name in LISTS] + [(name, float, 0) for name in DATES])
).decode


def check(store: EntryStore, sampled: bool = False) -> Findings:
    tables, can_run = store.tables(), all(map(store.connections.settings.has_redis, ContentUpdater.caches))
    updater = ContentUpdater(store.connections) if can_run else None

    def wait() -> bool:
        while store.loading().is_held():
            time.sleep(0.5)
        return not updater or wait_until_logged(updater)

    findings = confirmed(
        _sample(store, tables) if sampled else _everything(store, tables),
        lambda keys: compare(store, keys),
        wait,
        tables.base.root,
        store.name,
    )
    findings.table_is_empty = tables.is_empty
    return findings


def repair(store: EntryStore, findings: Findings) -> Counter[str]:
    """The table's rows go back to the cache. An entry that the table lacks is taken in, never removed."""
    store.make_ready()
    counts = Counter[str]()
    for keys in findings.ids:
        store.write_back(store.tables().rows_by_id(keys))
        counts["rewritten"] += store.take_in(keys, repairing=True)
        store.flush()
    return counts


def compare(store: EntryStore, keys: Sequence[str]) -> Suspects:
    tables = store.tables()
    return _compare(store, tables, tables.rows_by_id(keys), keys)[1]


def _sample(store: EntryStore, tables: EntryTables) -> Iterator[tuple[int, Suspects]]:
    known = tables.rows(random.choice(tables.spans())).select("id").collect().to_series()
    cached = [key for key in store.cache.redis.random_keys(SAMPLE) if not key.startswith(OURS)]
    keys = list({*known.sample(min(SAMPLE, len(known))), *cached})
    yield len(keys), compare(store, keys)


def _everything(store: EntryStore, tables: EntryTables) -> Iterator[tuple[int, Suspects]]:
    with closing(IdSet(store.cache.keys())) as cached:
        for span in max(tables.spans(), cached.spans(), key=len):
            yield _compare(store, tables, tables.rows(span).collect(), cached.between(span).to_list())


def _compare(store: EntryStore, tables: EntryTables, rows: pl.DataFrame, others: Sequence[str]) -> tuple[int, Suspects]:
    wanted = as_stored(rows)
    keys, compared = list({*wanted, *others}), 0
    suspects: Suspects = {}
    for entries in store.cache.read(keys):
        unread = [stored.key for stored in entries if stored.document is None]
        of_another_type = set(unread).difference(store.cache.redis.absent(unread))
        for stored in entries:
            row, ticket = wanted.get(stored.key, (None, 0))
            compared += bool(stored.document or stored.key in of_another_type or (row and row.document))
            if stored.key in of_another_type:
                found = [Difference("cache", "wrong_type")]
            else:
                found = _wrong_types(stored.document, store.with_dates)
                if not tables.is_empty and stored.document != (row and row.document):
                    found = _against_table(stored, row, ticket, store.with_dates, found)
            if found:
                suspects[stored.key] = Seen(tuple(found), hash((stored, row)))
    return compared, suspects


def _wrong_types(document: bytes | None, with_dates: bool) -> list[Difference]:
    if document is None:
        return []
    try:
        if b"null" not in document and _check_types(document):
            return []
    except (ValueError, RecursionError):
        pass
    if (properties := parsed(document)) is None:
        return [Difference("cache", "wrong_type")]
    return [Difference("cache", "mistyped", name) for name in sorted(mistyped(properties, with_dates))]


def _against_table(
    stored: Stored, row: Stored | None, ticket: int, with_dates: bool, found: list[Difference]
) -> list[Difference]:
    if Difference("cache", "wrong_type") in found:
        return found
    stamps = decode_stamps(stored.stamps) if stored.stamps else None
    cache_is_later = stamps and stamps.ticket > ticket and stamps.checksum == checksum(stored.document)
    if stored.document is None:
        return [Difference("table", "orphan") if cache_is_later else Difference("cache", "missing")]
    if not (row and row.document):
        return [Difference("table", "missing") if cache_is_later else Difference("cache", "orphan"), *found]
    cached, held = (typed(parsed(entry.document) or {}, with_dates) for entry in (stored, row))
    names = sorted(name for name in {*cached, *held} if not same(cached.get(name), held.get(name)))
    return [*(Difference("table" if cache_is_later else "cache", "stale", name) for name in names), *found]

"""One user, content or dial code: source, table and cache side by side, with contacts masked."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cache_platform.content import drift as content_drift
from cache_platform.content.entry import encode, parsed
from cache_platform.content.store import EntryStore
from cache_platform.drift import Difference, Suspects
from cache_platform.operations import caches
from cache_platform.stores.connections import Connections
from cache_platform.users import drift as user_drift
from cache_platform.users import hashes
from cache_platform.users.fields import CACHED
from cache_platform.users.store import UserStore

_CONTACTS = ("email", "phone", "mobile")  # in any field's name, since other writers add their own


class Explanation(NamedTuple):
    cache: str
    places: dict[str, dict[str, str]]  # source, table, cache: the fields that each holds
    differences: tuple[Difference, ...]
    has_table: bool


def explain(connections: Connections, typed: str) -> Iterator[Explanation]:
    """One explanation for each cache that knows this id."""
    for name in caches.chosen_caches(connections.settings):
        store = caches.store_of(connections, name)
        if isinstance(store, UserStore):
            key = typed.strip().removeprefix(hashes.KEY_PREFIX)
            places = _user(store, key)
        else:
            key = typed.strip().upper() if name == "dialcodes" else typed.strip()
            places = _entry(store, key)
        if any(places.values()) or store.cache.redis.call(
            "EXISTS", hashes.KEY_PREFIX + key if name == "users" else key
        ):
            seen: Suspects = (
                user_drift.compare(store, [key])
                if isinstance(store, UserStore)
                else content_drift.compare(store, [key])
            )
            shown = {at: _shown(fields) for at, fields in places.items()}
            yield Explanation(name, shown, seen[key].differences if seen else (), not store.tables().is_empty)


def _user(store: UserStore, user: str) -> dict[str, Mapping[str, Any]]:
    tables = store.tables()
    frames = {"source": store.source.read([user], store.stored(tables)).users, "table": tables.users_by_id([user])}
    places: dict[str, Mapping[str, Any]] = {"source": {}, "table": {}}
    for at, frame in frames.items():
        for row in frame.to_dicts():
            places[at] = {name: row[name] for name in (*CACHED, "malformed")} | hashes.other_framework_fields(
                row["framework_other"]
            )
    return places | {"cache": store.cache.read([user]).get(user, {})}


def _entry(store: EntryStore, key: str) -> dict[str, Mapping[str, Any]]:
    ((cached,),) = store.cache.read([key])
    held = next(iter(store.tables().rows_by_id([key])["document"]), None)
    return {"table": parsed(held) or {}, "cache": parsed(cached.document) or {}}


def _shown(fields: Mapping[str, Any]) -> dict[str, str]:
    texts = {
        name: value if isinstance(value, str) else encode(value).decode()
        for name, value in fields.items()
        if value is not None
    }
    # Two hex digits show whether the three agree, and are too few to find the contact by.
    return {
        name: f"(masked {hashlib.sha256(text.encode()).hexdigest()[:2]})"
        if any(c in name.lower() for c in _CONTACTS)
        else text
        for name, text in texts.items()
    }

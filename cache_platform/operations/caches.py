"""The three caches and the two updaters, by the names that commands use."""

from collections import Counter
from typing import Any

from cache_platform.content import drift as content_drift
from cache_platform.content.store import EntryStore
from cache_platform.content.updater import ContentUpdater
from cache_platform.drift import Findings
from cache_platform.settings import Settings
from cache_platform.stores.connections import Connections
from cache_platform.streams.updater import Updater
from cache_platform.users import drift as user_drift
from cache_platform.users.store import UserStore
from cache_platform.users.updater import UserUpdater

Store = UserStore | EntryStore
CACHES = {
    "users": "user",
    "content": "content",
    "dialcodes": "dialcode",
}  # each with the stem of its settings and assets
UPDATERS: dict[str, type[Updater[Any]]] = {"users": UserUpdater, "content": ContentUpdater}


def store_of(connections: Connections, name: str) -> Store:
    return UserStore(connections) if name == "users" else EntryStore(connections, CACHES[name])


def configured(settings: Settings) -> list[str]:
    """The caches that have a Redis to live in."""
    return [name for name, stem in CACHES.items() if settings.has_redis(stem)]


def chosen_caches(settings: Settings) -> list[str]:
    """Those to work on when none is named. With no Redis at all, every one, so that the work says what is missing."""
    return configured(settings) or list(CACHES)


def chosen_streams(settings: Settings) -> list[str]:
    stems = {CACHES[name] for name in chosen_caches(settings)}
    return [name for name, updater in UPDATERS.items() if updater.caches[0] in stems]


def streams_in_use(settings: Settings) -> list[str]:
    """Those that have their Kafka too."""
    return [name for name in chosen_streams(settings) if UPDATERS[name].is_configured(settings)]


def check(store: Store, sampled: bool = False) -> Findings:
    return user_drift.check(store, sampled) if isinstance(store, UserStore) else content_drift.check(store, sampled)


def repair(store: Store, findings: Findings, confirm: bool) -> Counter[str]:
    if isinstance(store, UserStore):
        return user_drift.repair(store, findings, confirm)
    return content_drift.repair(store, findings)

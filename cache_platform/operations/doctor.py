"""Tries every configured connection, table and topic, and says what to fix. It changes nothing."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from cache_platform.content.dialcode_api import DialcodeLookup
from cache_platform.content.store import EntryStore
from cache_platform.errors import PlatformError
from cache_platform.operations import caches
from cache_platform.operations.upkeep import all_tables
from cache_platform.reports import rules
from cache_platform.reports.consent import consent_table, status_table
from cache_platform.reports.courses import course_table, hierarchy_table
from cache_platform.settings import unknown_variables, variable
from cache_platform.stores.connections import Connections
from cache_platform.stores.kafka import Topic
from cache_platform.stores.pairing import verify_pair
from cache_platform.streams.status import overdue, status, unmended_gap
from cache_platform.users.store import UserStore

WATCH_SECONDS = 3
Level = Literal["ok", "note", "warning", "error"]
Remarks = Iterator[tuple[Level, str]]


class Diagnosis(NamedTuple):
    level: Level
    subject: str
    text: str


def diagnose(connections: Connections) -> Iterator[Diagnosis]:
    examinations: dict[str, Callable[[Connections], Remarks]] = {
        "settings": _settings,
        "data directory": _data_directory,
        "user source": _user_source,
        **{f"{name} cache": partial(_cache, name) for name in caches.CACHES},
        **{f"{name} stream": partial(_stream, name) for name in caches.UPDATERS},
        "dial code API": _dialcode_api,
        "reports": _reports,
    }
    kept, streams = caches.chosen_caches(connections.settings), caches.chosen_streams(connections.settings)
    left_out = {
        *(f"{name} cache" for name in caches.CACHES if name not in kept),
        *(f"{name} stream" for name in caches.UPDATERS if name not in streams),
        *(() if "users" in kept else ["user source"]),
    }
    for subject, examine in examinations.items():
        if subject in left_out:
            yield Diagnosis("note", subject, "not tried: no Redis is set for it")
            continue
        try:
            yield from (Diagnosis(level, subject, text) for level, text in examine(connections))
        except PlatformError as error:
            yield Diagnosis("error", subject, str(error))


def _settings(connections: Connections) -> Remarks:
    for name, nearest in unknown_variables().items():
        yield "warning", f"{name} is not a setting, and is ignored. The nearest is {nearest}."
    if (url := connections.settings.webhook_url) and not re.match(r"(?i)https?://[^/]", url.get_secret_value()):
        raise PlatformError(f"{variable('webhook_url')} is not a URL like https://host/path.")


def _data_directory(connections: Connections) -> Remarks:
    root = connections.root
    if not root.protocol:
        nearest = next(folder for folder in (root, *root.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(str(nearest), os.W_OK):
            raise PlatformError(f"Cannot write to {nearest}. Check {variable('data_dir')}.")
    yield "ok", f"{root}, with {sum(bool(table.files) for table in all_tables(root))} tables"


def _user_source(connections: Connections) -> Remarks:
    store = UserStore(connections)
    store.source.read([str(uuid.uuid4())], store.stored(store.tables()))
    yield "ok", "the User Read API answers" if connections.settings.user_source == "api" else "Cassandra has the tables"


def _cache(name: str, connections: Connections) -> Remarks:
    store = caches.store_of(connections, name)
    redis = store.cache.redis
    yield "ok", f"Redis answers at {redis.address}, with {redis.call('DBSIZE'):,} keys"
    known, mark = verify_pair(connections.root, caches.CACHES[name], redis)
    if mark and not known:
        yield "warning", f"It was filled from another data directory. If that exists, check {variable('data_dir')}."
    memory = dict(line.split(":", 1) for line in redis.call("INFO", "memory").decode().splitlines() if ":" in line)
    if (policy := memory.get("maxmemory_policy", "noeviction")) != "noeviction":
        # Entries have no expiry, so a volatile policy spares them, but it takes the updaters' leases first.
        loses = "entries" if policy.startswith("allkeys") else "the updaters' leases"
        yield "warning", f"Redis's maxmemory-policy is {policy}, which can drop {loses}. Set it to noeviction."
    if store.needs_restore():
        yield "warning", f"Redis has less than the tables. Run `cache-platform restore {name}`."


def _stream(name: str, connections: Connections) -> Remarks:
    if not caches.UPDATERS[name].has_kafka(connections.settings):
        yield "note", f"not tried: {variable('kafka_servers')} is not set"
        return
    now = status(updater := caches.UPDATERS[name](connections))
    yield "ok", f"{updater.topic.name} has a backlog of {now.lag:,}, from {now.origin}"
    if now.expired:
        yield "warning", f"{now.expired:,} events have expired unread. {updater.after_a_gap}"
    if _upstream_is_consuming(updater.topic, group := updater.upstream_group()):
        yield "warning", f"Sunbird's job is still consuming, as group {group}. Stop it before this updater starts."
    if now.latest and (late := overdue(updater, now)):
        yield "warning", f"{late:,} events have waited over five minutes. Is the sensor on?"
    if gap := unmended_gap(updater, now.latest):
        yield "warning", gap


def _upstream_is_consuming(topic: Topic, group: str) -> bool:
    """Flink joins no group and only commits offsets, so watch for a moment whether they move."""
    if topic.group_members(group):
        return True
    if not (before := topic.group_offsets(group)):
        return False
    time.sleep(WATCH_SECONDS)
    return topic.group_offsets(group) != before


def _dialcode_api(connections: Connections) -> Remarks:
    if not connections.settings.dialcode_api_url:
        yield "note", f"not tried: {variable('dialcode_api_url')} is not set"
    elif isinstance(answer := DialcodeLookup(EntryStore(connections, "dialcode")).ask(["A1B2C3"])["A1B2C3"], Exception):
        settings = f"{variable('dialcode_api_url')} and {variable('dialcode_api_token')}"
        raise PlatformError(f"It did not answer ({answer}). Check {settings}.")
    else:
        yield "ok", "it answers"


def _reports(connections: Connections) -> Remarks:
    if not (connections.settings.cassandra_hosts and connections.settings.env):
        yield "note", f"not tried: they need {variable('cassandra_hosts')} and {variable('env')}"
        return
    try:
        for name, key in (
            ("course_batch", ["batchid"]),
            ("user_enrolments", rules.LEARNER),
            ("assessment_aggregator", rules.ATTEMPT_KEY),
        ):
            course_table(connections, name, dict.fromkeys(key, str), *key)
        hierarchy_table(connections)
        consent_table(connections)
        status_table(connections)
    except PlatformError as error:  # the caches work without them
        yield "warning", str(error)
    else:
        yield "ok", "Cassandra has the tables"

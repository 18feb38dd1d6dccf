"""One test's own deployment: an empty source, empty topics, empty caches and an empty data directory."""

import io
import json
import os
import subprocess
import sys
import time
import traceback
import uuid
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cached_property
from itertools import count
from typing import NamedTuple

import redis

from cache_platform import parallel
from cache_platform.cli.main import app
from cache_platform.errors import PlatformError
from cache_platform.sandbox.api import set_behaviour
from cache_platform.sandbox.database import COURSE_TABLES, HIERARCHY_TABLES, user_tables
from cache_platform.sandbox.sample_events import audit_event
from cache_platform.sandbox.sample_users import SampleUsers
from cache_platform.sandbox.topics import Topics
from cache_platform.settings import load_settings, variable
from cache_platform.stores.connections import Connections
from cache_platform.users.store import UserStore

CUSTODIAN = "custodian"
WORKER = os.environ.get("PYTEST_XDIST_WORKER", "test")  # begins each keyspace's name, since workers share Cassandra
COURSES, HIERARCHIES = f"{WORKER}_courses", f"{WORKER}_hierarchy_store"
# By database and keyspace, the tables written to. Making a keyspace is slow, so tests share them and empty them.
_made = {}


class Result(NamedTuple):
    out: str
    error: str | None  # the one line of a command that failed


class World:
    def __init__(self, sandbox, database, monkeypatch, folder):
        self.sandbox, self.database, self.folder, self._monkeypatch = sandbox, database, folder, monkeypatch
        self._open, self.data_dir, self.env = ExitStack(), folder / "data", f"t{uuid.uuid4().hex[:8]}"
        for name, value in sandbox.environment().items():
            monkeypatch.setenv(name, value)
        self.set(
            env=self.env,
            data_dir=self.data_dir,
            custodian_org_id=CUSTODIAN,
            kafka_servers=None,
            graph_kafka_servers=None,
        )
        self.users_db, self.content_db, self.dialcode_db = (
            self._open.enter_context(redis.Redis(port=sandbox.ports["redis"], db=db, decode_responses=True, protocol=2))
            for db in (12, 5, 6)
        )
        self.users_db.flushall()
        self.release("7")

    def close(self):
        self._open.close()

    def set(self, **settings):
        for name, value in settings.items():
            if value is None:
                self._monkeypatch.delenv(variable(name), raising=False)
            else:
                self._monkeypatch.setenv(variable(name), str(value))

    def connections(self):
        return self._open.enter_context(Connections(load_settings()))

    def store(self):
        return UserStore(self.connections())

    # Commands

    def attempt(self, *arguments):
        out, error = io.StringIO(), None
        with redirect_stdout(out), redirect_stderr(out):
            try:
                app([str(argument) for argument in arguments], standalone_mode=False)
            except PlatformError as failure:
                error = str(failure)
        assert "\n" not in (error or "")
        return Result(out.getvalue(), error)

    def run(self, *arguments):
        result = self.attempt(*arguments)
        assert result.error is None, result
        return result.out

    def fail(self, *arguments):
        result = self.attempt(*arguments)
        assert result.error, result
        return result.error

    def start(self, *arguments):
        """The command in a process of its own, killed when the test ends."""
        command = [sys.executable, "-m", "cache_platform", *map(str, arguments)]
        process = self._open.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        self._open.callback(process.kill)
        return process

    def expire_leases(self):
        """What a few seconds would do after their holder was killed."""
        for db in (self.users_db, self.content_db, self.dialcode_db):
            for key in db.keys("cache-platform:lease:*"):
                db.delete(key)

    # Cassandra

    def release(self, release):
        self.keyspace = self._emptied(f"{WORKER}_{release.replace('.', '_').replace('-', '_')}", user_tables(release))
        self.set(cassandra_keyspace=self.keyspace)
        self.api()

    def with_courses(self):
        self.set(env=WORKER, courses_keyspace=self._emptied(COURSES, COURSE_TABLES))
        self._emptied(HIERARCHIES, HIERARCHY_TABLES)

    def put(self, table, *rows):
        others = dict.fromkeys(COURSE_TABLES, COURSES) | dict.fromkeys(HIERARCHY_TABLES, HIERARCHIES)
        keyspace = others.get(table, self.keyspace)
        _made[self.database, keyspace].add(table)
        self.database.insert(keyspace, table, rows)

    def user(self, user_id, **columns):
        self.put("user", {"id": user_id, "firstname": "Asha", "rootorgid": "board", "status": 1} | columns)

    def change(self, user_id, **columns):
        self.put("user", {"id": user_id} | columns)

    def remove(self, *ids, table="user"):
        self.database.session.execute(
            f"DELETE FROM {self.keyspace}.{table} WHERE id IN ({','.join(['%s'] * len(ids))})", ids
        )

    def sample(self, count):
        sample = SampleUsers(count)
        made = [sample.user(number) for number in range(count)]
        self.put("location", *sample.locations())
        self.put("organisation", *sample.organisations())
        self.put("user", *(user for user, _ in made))
        self.put("user_organisation", *(row for _, rows in made for row in rows))
        return [user["id"] for user, _ in made]

    def _emptied(self, keyspace, tables):
        if (self.database, keyspace) not in _made:
            self.database.recreate(keyspace, tables)
        for table in _made.get((self.database, keyspace), ()):
            self.database.session.execute(f"TRUNCATE {keyspace}.{table}")
        _made[self.database, keyspace] = set()
        return keyspace

    # Kafka, the API and Redis

    @cached_property
    def topics(self):
        topics = self._open.enter_context(closing(Topics(self.sandbox.ports["kafka"], self.env)))
        topics.recreate()
        self.set(kafka_servers=topics.options["bootstrap_servers"])
        return topics

    def audit(self, *events, partition=0):
        self.topics.send(self.topics.audit, events, partition)

    def graph(self, *events, partition=0):
        self.topics.send(self.topics.graph, events, partition)

    def api(self, **behaviour):
        return set_behaviour(load_settings().user_api_url, keyspace=self.keyspace, **behaviour)

    def cached(self, user_id):
        return self.users_db.hgetall(f"user:{user_id}")

    def all_cached(self):
        keys = self.users_db.keys("user:*")
        pipeline = self.users_db.pipeline(transaction=False)
        for key in keys:
            pipeline.hgetall(key)
        return dict(zip((key.removeprefix("user:") for key in keys), pipeline.execute(), strict=True))

    def entries(self, db=None):
        db = db or self.content_db
        keys = [key for key in db.keys("*") if not key.startswith("cache-platform:")]
        return dict(zip(keys, map(json.loads, db.mget(keys) if keys else []), strict=True))

    def table(self):
        return {row["userid"]: row for row in self.store().tables().users().collect().to_dicts()}


def eventually(condition, seconds=60):
    """Wait for something that another process does. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(KeyError, redis.ConnectionError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def from_app(user, ets=None, **cdata):
    return audit_event(user, producer="sunbird.app", cdata=cdata.items(), ets=ets)


def once_before(monkeypatch, owner, name, action):
    """Let something happen just before the first call of a method."""
    method, calls = getattr(owner, name), count()

    def with_action(*arguments, **options):
        if not next(calls):
            action()
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, with_action)


@contextmanager
def no_scan_is_left():
    """A thread still inside `merged` would keep the process from ending."""
    yield
    stacks = [traceback.extract_stack(frame) for frame in sys._current_frames().values()]
    assert not [at for stack in stacks for at in stack if at.filename == parallel.__file__]

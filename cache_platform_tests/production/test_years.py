"""Ninety days of traffic under an injected clock. This file is also the program that lives through them."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from cache_platform.content.store import EntryStore
from cache_platform.operations.caches import UPDATERS
from cache_platform.operations.upkeep import all_tables, upkeep
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform.sandbox.sample_users import user_id
from cache_platform.sandbox.topics import Topics
from cache_platform.settings import load_settings
from cache_platform.stores.connections import Connections
from cache_platform.streams.consume import consume
from cache_platform.users import rebuild
from cache_platform.users.store import UserStore

pytestmark = pytest.mark.slow
DAYS = 90


def test_ninety_days_leave_the_disk_redis_and_a_ticks_work_flat(world):
    from cache_platform_tests.production.clock import shifted_clock  # not there when this runs as the program

    world.sample(100)
    world.graph()
    clock = shifted_clock(world.folder, "+0d")
    lived = subprocess.run([sys.executable, __file__], env=os.environ | clock, capture_output=True, text=True)
    assert lived.returncode == 0, lived.stderr[-3000:]
    days = [json.loads(line) for line in lived.stdout.splitlines()]
    assert days[-1]["time"] - days[0]["time"] > (DAYS - 2) * 86400
    for measure in ("bytes", "files", "redis_items", "live_files"):
        earlier, later = (max(day[measure] for day in stretch) for stretch in (days[30:60], days[60:]))
        assert later <= earlier * 1.1, (measure, [day[measure] for day in days[::5]])
    world.run("check")


def live_a_day(connections, topics, day):
    users = [user_id(n) for n in range(day % 5, 100, 5)]
    topics.send(topics.audit, [*(audit_event(user, cdata=[("UserRole", f"role {day % 3}")]) for user in users), b"bad"])
    topics.send(topics.graph, [graph_event(f"do_{day:02}_{n}", {"name": "New"}) for n in range(10)])
    topics.send(topics.graph, [graph_event(f"do_{day - 2:02}_{n}", operation="DELETE") for n in range(10)])
    for kind in UPDATERS.values():
        consume(kind(connections))
    store = UserStore(connections)
    rebuild.publish(store, rebuild.stage(store, *rebuild.plan(store)))
    store.restore()
    for cache in ("content", "dialcode"):
        EntryStore(connections, cache).fold(datetime.now(UTC))
    upkeep(connections, datetime.now(UTC))


def measured(connections, stamped):
    files = [path for path in Path(connections.settings.data_dir).rglob("*") if path.is_file()]
    for path in set(files) - stamped:  # the kernel stamps files with the true time
        os.utime(path, (time.time(),) * 2)
    stamped.update(files)
    sizes = {b"hash": "HLEN", b"zset": "ZCARD", b"set": "SCARD", b"string": "EXISTS"}
    dbs = [connections.redis(cache) for cache in ("user", "content", "dialcode")]
    return {
        "time": time.time(),
        "bytes": sum(path.stat().st_size for path in files),
        "files": len(files),
        "live_files": sum(len(table.files) for table in all_tables(connections)),  # what a sensor's tick opens
        "redis_items": sum(db.call(sizes[db.call("TYPE", key)], key) for db in dbs for key in db.call("KEYS", "*")),
    }


if __name__ == "__main__":
    settings, began, stamped = load_settings(), time.time(), set()
    for day in range(DAYS):
        os.environ["FAKETIME"] = f"+{day}d"
        while time.time() < began + day * 86400:  # libfaketime reads it again within a second or two
            time.sleep(0.05)
        port = int(settings.kafka_servers[0].rpartition(":")[2])
        with Connections(settings) as connections, closing(Topics(port, settings.env)) as topics:
            live_a_day(connections, topics, day)
            print(json.dumps(measured(connections, stamped)))

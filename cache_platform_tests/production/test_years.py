"""Ninety days of traffic, rebuilds and upkeep. History is kept for thirty, so from then on nothing may grow."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean

import dagster as dg
import pytest

from cache_platform_tests.production.clock import shifted_clock
from cache_platform_tests.streams.test_kills import Model

pytestmark = pytest.mark.slow
DAY = 86_400


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def bookkeeping_bytes(world):
    dbs = (world.users_db, world.content_db, world.dialcode_db)
    return sum(db.memory_usage(key, samples=0) for db in dbs for key in db.keys("cache-platform:*"))


def test_ninety_days_leave_disk_and_redis_flat(world, monkeypatch):
    (home := world.folder / "dagster").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    model, days = Model(world, seed=3), []
    for _ in range(50):  # so that every id is in use from the start
        model.send()
    command = [sys.executable, str(Path(__file__).with_name("days.py"))]
    environment = os.environ | shifted_clock(world.folder, "+0d")
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as then:

        def step(day, words):
            print(day, words, file=then.stdin, flush=True)
            seconds = float(then.stdout.readline())
            for file in files(world.data_dir):  # the kernel dated the new ones by the true clock
                if abs(file.stat().st_mtime - time.time()) < DAY / 2:
                    os.utime(file, (time.time() + day * DAY,) * 2)
            return seconds

        for day in range(1, 91):
            step(day, "rebuild")
            for _ in range(5):
                model.send()
            step(day, "sync"), step(day, "upkeep")
            stored = files(world.data_dir)
            with dg.DagsterInstance.get() as instance:
                sizes = {"runs": instance.get_runs_count(), "files": len(stored), "redis": bookkeeping_bytes(world)}
            sizes |= {"bytes": sum(file.stat().st_size for file in stored)}
            sizes |= {"dagster": sum(file.stat().st_size for file in files(home))}
            days.append(sizes | {"tick": step(day, "tick users_events") + step(day, "tick cache_watch")})
            print(day, days[-1])
    model.assert_holds()
    for name in ("runs", "files", "bytes", "redis", "dagster"):
        early, late = (mean(day[name] for day in some) for some in (days[33:43], days[80:]))
        assert late <= 1.1 * early, name

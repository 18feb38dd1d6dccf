"""A sandbox of its own, and a way to time a command in it."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import redis

from cache_platform.sandbox.control import ENV, Sandbox
from cache_platform.sandbox.database import Database
from cache_platform.sandbox.topics import Topics
from cache_platform.settings import PREFIX, variable

COMMAND = [sys.executable, "-m", "cache_platform"]


class Timed(NamedTuple):
    seconds: float
    megabytes: float  # peak, over the command and its children
    cpu: dict  # seconds, by the command and by each server

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"

    @property
    def cpu_text(self):
        return ", ".join(f"{name} {seconds:.0f} s" for name, seconds in self.cpu.items() if seconds >= 1.5)


class Bench:
    def __init__(self, home, users, rounds):
        self.sandbox, self.users, self.rounds, self.rows = Sandbox(home), users, rounds, {}
        self.sandbox.up()
        self.settings = self.sandbox.settings()
        self.database = Database(self.sandbox.ports["cassandra"])
        self.redis = {
            db: redis.Redis(port=self.sandbox.ports["redis"], db=db, protocol=2, socket_timeout=600) for db in (12, 5)
        }

    def report(self, work, measured, goal="", ratio=None):
        """`ratio` is how the figure stands to its goal: 1 just meets it, and more is better."""
        self.rows[work] = {"measured": measured, "goal": goal, "ratio": ratio}
        verdict = "" if ratio is None else f"  [{'met' if ratio >= 1 else 'MISSED'}: {goal}]"
        print(f"{work}: {measured}{verdict}", flush=True)

    def once(self, name, fill):
        """Seeding is slow, so each set of data is made once and kept."""
        if not (marker := self.sandbox.home / f"has-{name}").exists():
            print(f"Seeding {name} (only this once).", flush=True)
            fill(self.database)
            marker.touch()

    def empty(self):
        self.redis[12].flushall()
        shutil.rmtree(self.settings.data_dir, ignore_errors=True)

    def with_user_table(self):
        if not Path(self.settings.data_dir, "user_metadata").exists() or self.redis[12].dbsize() < self.users:
            self.empty()
            self.run("rebuild")

    def topics(self):
        topics = Topics(self.sandbox.ports["kafka"], ENV)
        topics.recreate()
        return closing(topics)

    def environment(self, **settings):
        outside = {name: value for name, value in os.environ.items() if not name.startswith((PREFIX, "DAGSTER_"))}
        return outside | self.sandbox.environment() | {variable(name): str(value) for name, value in settings.items()}

    def run(self, *arguments, **settings):
        return self.time([*COMMAND, *arguments], **settings)

    def time(self, command, **settings):
        servers = {name: self.sandbox.process(name) for name in ("cassandra", "redis", "kafka", "api")}
        before, own = {name: sum(p.cpu_times()[:2]) for name, p in servers.items()}, sum(os.times()[2:4])
        with tempfile.TemporaryFile("w+") as output:
            began, peak = time.monotonic(), 0
            process = psutil.Popen(
                command, env=self.environment(**settings), stdout=output, stderr=output, cwd=self.sandbox.home
            )
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, megabytes(process))
                with suppress(psutil.TimeoutExpired):
                    process.wait(0.1)
            seconds = time.monotonic() - began
            if process.returncode:
                output.seek(0)
                raise subprocess.SubprocessError(f"{command} failed:\n{output.read()[-3000:]}")
        cpu = {name: sum(p.cpu_times()[:2]) - before[name] for name, p in servers.items()}
        return Timed(seconds, peak, {"client": sum(os.times()[2:4]) - own} | cpu)


def megabytes(process):
    """With its children."""
    return sum(p.memory_info().rss for p in (process, *process.children(recursive=True))) / 2**20


class Round(NamedTuple):
    """Our run and its peer's, one after the other. The host's speed drifts, so only these two can be compared."""

    peer: Timed | float
    ours: Timed
    ratio: float  # more is better


def middle(rounds):
    """The round with the middle ratio; of two, the worse."""
    return sorted(rounds, key=lambda one: one.ratio)[(len(rounds) - 1) // 2]


def spread(rounds, form):
    ratios = [one.ratio for one in rounds]
    return f"{form.format(min(ratios))} to {form.format(max(ratios))} in {len(rounds)} rounds"


def p99(values):
    return sorted(values)[int(len(values) * 0.99)]

"""Each fault strikes under traffic. With no operator, the caches must then come right and lose no event."""

import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
import redis
from tenacity import Retrying, stop_after_delay, wait_fixed

from cache_platform.sandbox.control import answers
from cache_platform.sandbox.sample_events import audit_event
from cache_platform.stores import cassandra
from cache_platform_tests.production.clock import shifted_clock
from cache_platform_tests.streams.test_kills import Model
from cache_platform_tests.world import eventually

pytestmark = pytest.mark.slow


class Traffic:
    def __init__(self, world):
        self.world, self.model = world, Model(world, seed=2)
        world.run("rebuild")
        self.send(0)
        self.follow()

    def follow(self):
        self.runs = [self.world.start("sync", stream, "--follow") for stream in ("users", "content")]
        for run in self.runs:
            assert "taken" in run.stdout.readline()

    def send(self, seconds):
        deadline = time.monotonic() + seconds
        self.model.send()
        while time.monotonic() < deadline:
            self.model.send()
            time.sleep(0.05)

    def assert_it_comes_right(self):
        self.send(2)

        def holds():
            with suppress(AssertionError):
                self.model.assert_holds()
                return True

        eventually(holds, 90)
        assert [run.poll() for run in self.runs] == [None, None]
        self.world.run("check")


@pytest.fixture
def traffic(world):
    traffic = Traffic(world)
    traffic.send(6)
    return traffic


@pytest.mark.parametrize("server", ["redis", "kafka", "cassandra"])
def test_a_server_is_killed_and_restarted(world, traffic, server):
    world.sandbox.process(server).kill()
    eventually(lambda: world.sandbox.stopped() and not answers(world.sandbox.ports[server]))
    if server == "redis":  # it comes back empty
        traffic.send(2)
    world.sandbox.up()
    Retrying(stop=stop_after_delay(120), wait=wait_fixed(1))(world.change, "u0", status=1)  # the test's own session
    # A Cassandra that is killed forgets its last few writes, so those are made again.
    for row in world.database.session.execute(f"SELECT id, firstname FROM {world.keyspace}.user"):
        if row["firstname"] != (name := traffic.model.names[row["id"]]):
            world.change(row["id"], firstname=name)
            world.audit(audit_event(row["id"]))
    traffic.assert_it_comes_right()


def test_redis_runs_out_of_memory(world, traffic):
    world.users_db.config_set("maxmemory", 1)
    try:
        traffic.send(4)
    finally:
        world.users_db.config_set("maxmemory", 0)
    assert "refused a command" in traffic.runs[0].stdout.readline()
    traffic.assert_it_comes_right()


def test_the_disk_takes_no_more(world, traffic):
    """A limit on file size fails writes part-way, as a full disk does, and needs no root."""
    for size in (500, psutil.RLIM_INFINITY):
        for run in traffic.runs:
            psutil.Process(run.pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))
        traffic.send(7)
    assert "Cannot use the data directory" in traffic.runs[0].stdout.readline()
    traffic.assert_it_comes_right()


def test_runs_pause_past_their_lease_and_wake_beside_their_successors(world, traffic):
    paused = traffic.runs
    for run in paused:
        run.send_signal(signal.SIGSTOP)
    traffic.send(1)
    traffic.follow()
    for run in paused:
        run.send_signal(signal.SIGCONT)
    traffic.assert_it_comes_right()


def test_cassandra_stalls_in_the_middle_of_a_scan(world, traffic, monkeypatch):
    server, frame, stalls = world.sandbox.process("cassandra"), cassandra.TableReader._undecoded, []

    def stalling(reader, rows):
        page = frame(reader, rows)
        if "firstname" in reader._wanted and len(page) and not stalls:
            stalls.append(subprocess.Popen(["sh", "-c", f"sleep 20; kill -CONT {server.pid}"]))  # past the timeout
            server.suspend()
        return page

    monkeypatch.setattr(cassandra, "PAGE_ROWS", 3)
    monkeypatch.setattr(cassandra.TableReader, "_undecoded", stalling)
    try:
        assert "Read 40 users" in world.run("rebuild")
    finally:
        stalls[0].wait()
    traffic.assert_it_comes_right()


def test_the_updaters_clocks_are_a_minute_ahead_then_a_minute_behind(world, traffic, monkeypatch):
    for skew in ("+60", "-60"):
        for run in traffic.runs:
            run.terminate(), run.wait()
        traffic.send(0)
        with monkeypatch.context() as skewed:
            for name, value in shifted_clock(world.folder, skew).items():
                skewed.setenv(name, value)
            traffic.follow()
        world.run("rebuild")
        traffic.send(3)
    traffic.assert_it_comes_right()


def test_sentinel_fails_over_to_a_replica_that_is_behind(world):
    sandbox, ports = world.sandbox, world.sandbox.ports
    sandbox.up(["replica"])
    eventually(lambda: world.users_db.info("replication").get("slave0", {}).get("state") == "online")
    sandbox.up(["sentinel"])
    world.set(**dict.fromkeys(("user_redis_url", "content_redis_url", "dialcode_redis_url")))
    world.set(redis_url=f"redis+sentinel://127.0.0.1:{ports['sentinel']}?master=mymaster")
    traffic = Traffic(world)
    world.users_db.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")  # the replica hears no more
    world.users_db.client_kill_filter(_type="replica")
    traffic.send(6)
    sandbox.process("redis").kill()
    world.users_db, world.content_db = (
        redis.Redis(port=ports["replica"], db=db, decode_responses=True) for db in (12, 5)
    )
    traffic.assert_it_comes_right()

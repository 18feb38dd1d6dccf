"""The two updaters under a real Dagster daemon: latency, throughput, a killed run, and checks under traffic."""

import itertools
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from benchmarks import streams
from benchmarks.daemon import DEFINITIONS, daemon, running, wait_for
from benchmarks.harness import megabytes, p99
from cache_platform.operations.caches import UPDATERS
from cache_platform.sandbox import sample_events
from cache_platform.sandbox.control import free_ports
from cache_platform.sandbox.sample_users import SampleUsers, user_id
from cache_platform.sandbox.seed import seed_users
from cache_platform.sandbox.servers import HOST
from cache_platform.stores.connections import Connections

CHECKED_USERS = 10_000


def user_latency(bench, topics, mark):
    """From an event for a changed user to the change in Redis. No other event names this user."""
    probe = user_id(bench.users - 1)
    bench.database.session.execute("UPDATE sunbird.user SET lastname = %s, status = 1 WHERE id = %s", (mark, probe))
    began = time.monotonic()
    topics.send(topics.audit, [sample_events.audit_event(probe)])
    wait_for(lambda: bench.redis[12].hget(f"user:{probe}", "lastname") == mark.encode(), 0.005)
    return time.monotonic() - began


def content_latency(bench, topics, mark):
    began = time.monotonic()
    topics.send(topics.graph, [sample_events.graph_event("do_probe", {"name": mark})])
    wait_for(lambda: mark.encode() in (bench.redis[5].get("do_probe") or b""), 0.005)
    return time.monotonic() - began


@contextmanager
def traffic(send):
    """Calls `send` with 50 new numbers, 20 times a second."""
    stop, began = threading.Event(), time.monotonic()

    def run():
        for tick in itertools.takewhile(
            lambda tick: not stop.wait(began + tick / 20 - time.monotonic()), itertools.count()
        ):
            send(range(tick * 50, tick * 50 + 50))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def audit_traffic(bench, topics):
    def send(numbers):
        topics.send(topics.audit, (sample_events.audit_event(user_id(n % (bench.users - 1))) for n in numbers))

    return traffic(send)


def graph_traffic(bench, topics, entry=lambda n: n % 50_000):
    def send(numbers):
        topics.send(topics.graph, (sample_events.content_updated(entry(n), n) for n in numbers))

    return traffic(send)


@contextmanager
def sensor_held_back(bench, stream):
    """Once no run follows either topic, poses as one. Pausing the daemon would do too, but ends its code server."""
    with Connections(bench.settings) as connections:
        updaters = {name: updater(connections) for name, updater in UPDATERS.items()}
        wait_for(lambda: not any(updater.is_running() for updater in updaters.values()), 1)
        with updaters[stream].leases[updaters[stream].caches[0]].awaited():
            yield


def sensors(bench):
    bench.with_user_table()
    marks = (f"mark {time.time()} {n}." for n in itertools.count())
    with bench.topics() as topics, daemon(bench) as process:
        kinds = {
            "users": (user_latency, topics.audit, audit_traffic),
            "content": (content_latency, topics.graph, graph_traffic),
        }
        for name, (latency, _, events) in kinds.items():
            idle = latency(bench, topics, next(marks))
            bench.report(f"Sensor, {name}: event to cache from idle", f"{idle:.1f} s", "under 15 s", 15 / idle)
            with events(bench, topics):
                late = p99([latency(bench, topics, next(marks)) for _ in range(200)])
            bench.report(f"Sensor, {name}: p99 at 1,000 events/s", f"{late:.2f} s", "under 0.5 s", 0.5 / late)

        user_latency(bench, topics, next(marks))
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                if "spawn_main" in " ".join(child.cmdline()):  # a run's own process
                    child.kill()
        replaced = user_latency(bench, topics, next(marks))
        bench.report("Sensor: a killed run is replaced", f"{replaced:.0f} s", "within 60 s", 60 / replaced)

        for name, events in (("users", streams.audit_events(bench)), ("content", streams.graph_events())):
            latency, topic, _ = kinds[name]
            with sensor_held_back(bench, name):
                topics.send(topic, events)
                bare, goal = streams.bare_rate(topics, topic), streams.GOALS[name]
            rate = streams.EVENTS / latency(bench, topics, next(marks))
            bench.report(
                f"Sensor, {name}: a backlog, run start included",
                f"{rate:,.0f}/s, {rate / bare:.1%} of the bare {bare:,.0f}/s",
                f"{goal:.0%} of the bare rate",
                rate / bare / goal,
            )


def hour_change(bench):
    """Waits for the top of the hour, when one run ends and the sensor starts the next."""
    hour = (time.time() + 45) // 3600 * 3600 + 3600
    time.sleep(hour - 45 - time.time())
    waits = []
    with bench.topics() as topics, daemon(bench):
        while time.time() < hour + 25:
            waits.append((time.time(), content_latency(bench, topics, f"mark {time.time()}.")))
    longest = max(wait for sent, wait in waits if sent > hour - 5)
    bench.report(
        "Sensor, content: event to cache at the change of hour", f"{longest:.1f} s", "under 15 s", 15 / longest
    )


def code_server(bench):
    """One that stays up, as under Helm. The daemon's own is replaced every minute, which would hide a leak."""
    bench.with_user_table()
    port = str(*free_ports(1))
    arguments = ("code-server", "start", "-h", HOST, "-p", port, *DEFINITIONS)
    with (
        bench.topics(),
        running(bench, "dagster", *arguments, ready="Started Dagster code proxy server") as server,
        daemon(bench, ("--grpc-host", HOST, "--grpc-port", port)),
    ):
        sizes = []
        for _ in range(4):
            time.sleep(120)
            sizes.append(f"{megabytes(server):,.0f}")
    bench.report("The code server's memory, every two minutes", f"{', '.join(sizes)} MB")


def checks_under_traffic(bench):
    """With no damage, twenty checks in a row must report nothing. A command that finds drift fails the benchmark."""
    bench.once("checked-users", lambda database: seed_users(database, SampleUsers(CHECKED_USERS), "checked"))
    bench.empty()
    bench.run("rebuild", cassandra_keyspace="checked")

    def change(numbers):
        users = [user_id(n * 7919 % CHECKED_USERS) for n in numbers[:25]]
        bench.database.insert("checked", "user", ({"id": user, "lastname": str(time.time())} for user in users))
        topics.send(topics.audit, map(sample_events.audit_event, users))
        topics.send(topics.graph, (sample_events.content_updated(n * 7919 % CHECKED_USERS, n) for n in numbers[25:]))

    with bench.topics() as topics, daemon(bench, cassandra_keyspace="checked"), traffic(change):
        seconds = sum(bench.run("check", cassandra_keyspace="checked").seconds for _ in range(20))
    bench.empty()
    bench.report("20 checks of 10,000 users under 1,000 events/s", f"no false alarm; {seconds / 20:.0f} s each")

"""Rebuild, check, restore and explain, beside the Spark yardstick."""

import statistics
import subprocess
import threading
import time
from pathlib import Path

from benchmarks.bare import bare_fill, bare_scan
from benchmarks.harness import Round, middle, p99, spread
from cache_platform.sandbox.sample_users import SampleUsers, user_id
from cache_platform.sandbox.seed import seed_users
from cache_platform.stores.connections import Connections

YARDSTICK = str(Path(__file__).with_name("yardstick") / "spark-rebuild")
SCANS = [
    "SELECT id, firstname, lastname, rootorgid, status, email, phone, usertype, usersubtype, profilelocation,"
    " toJson(locationids), profileusertypes, profileusertype, toJson(framework)"
    " FROM sunbird.user WHERE token(id) > ? AND token(id) <= ?",
    "SELECT userid, organisationid, isdeleted, orgjoindate"
    " FROM sunbird.user_organisation WHERE token(userid) > ? AND token(userid) <= ?",
]


def rebuild(bench):
    subprocess.run([YARDSTICK], check=True)  # fetches and compiles, so that neither is timed
    spark = [YARDSTICK, bench.settings.cassandra_hosts[0], "sunbird", bench.settings.need("user_redis_url")]
    bench.with_user_table()  # so that Cassandra is warm for whichever goes first
    rounds = []
    for _ in range(bench.rounds):
        bench.empty()
        theirs = bench.time(spark)
        bench.empty()
        ours = bench.run("rebuild")
        rounds.append(Round(theirs, ours, theirs.seconds / ours.seconds))
        print(f"  yardstick {theirs}; rebuild {ours}", flush=True)
    theirs, ours, speedup = middle(rounds)
    bench.report("Spark yardstick, into an empty Redis", f"{theirs}. CPU: {theirs.cpu_text}")
    bench.report(
        "`rebuild`, into an empty Redis",
        f"{ours}: {speedup:.2f}x ({spread(rounds, '{:.2f}x')}). CPU: {ours.cpu_text}",
        "2x the yardstick",
        speedup / 2,
    )
    bench.report("`rebuild`, peak memory", f"{ours.megabytes:,.0f} MB", "under 1 GB", 1024 / ours.megabytes)
    upkeep(bench, ours)
    servers_alone(bench)


def scale(bench):
    """The same with no yardstick, for sizes that Spark's heap does not hold."""
    bench.empty()
    ours = bench.run("rebuild")
    bench.report("`rebuild`, into an empty Redis", f"{ours}. CPU: {ours.cpu_text}")
    upkeep(bench, ours)
    servers_alone(bench)


def servers_alone(bench):
    scan, fill = bare_scan(bench, SCANS, make_rows=False), bare_fill(bench)
    bench.empty()
    bench.report("A rebuild's reads and writes alone", f"{scan + fill:.1f} s: scan {scan:.1f} s, fill {fill:.1f} s")


def upkeep(bench, rebuilt):
    checked = bench.run("check", "users")
    bench.report("`check users`", str(checked), "faster than a rebuild", rebuilt.seconds / checked.seconds)
    explained = bench.run("explain", user_id(7))
    bench.report("`explain`", f"{explained.seconds:.1f} s", "2 s", 2 / explained.seconds)
    bench.redis[12].flushall()
    restored = bench.run("restore", "users")
    bench.report("`restore users`", str(restored), "half a rebuild", rebuilt.seconds / 2 / restored.seconds)


def neighbour(bench):
    """A rebuild over a cache that is right, and what Sunbird's readers feel while one replaces every hash."""
    bench.with_user_table()
    timed = bench.run("rebuild")
    bench.report("`rebuild`, over a cache that is right", f"{timed}. CPU: {timed.cpu_text}")
    with Connections(bench.settings) as connections:
        redis = connections.redis("user")
        for keys in redis.keys("user:*"):
            redis.many([("HSET", key, "userid", "stale") for key in keys])
    client, waits, stop = bench.redis[12], [], threading.Event()

    def read():
        while not stop.wait(0.005):
            began = time.monotonic()
            client.hgetall(f"user:{user_id(len(waits) % bench.users)}")
            waits.append(time.monotonic() - began)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        timed = bench.run("rebuild")
    finally:
        stop.set()
        reader.join()
    bench.report("`rebuild`, over a cache of stale hashes", f"{timed}. CPU: {timed.cpu_text}")
    bench.report(
        "A reader's p99 meanwhile",
        f"{p99(waits) * 1000:.0f} ms; longest wait {max(waits) * 1000:.0f} ms",
        "about 20 ms",
        0.02 / p99(waits),
    )


def with_small_keyspace(bench):
    bench.once("1000-users", lambda database: seed_users(database, SampleUsers(1000), "small"))


def small(bench):
    with_small_keyspace(bench)
    bench.empty()
    timed = bench.run("rebuild", cassandra_keyspace="small")
    bench.empty()
    bench.report("`rebuild` of 1,000 users", f"{timed.seconds:.1f} s", "under 8 s", 8 / timed.seconds)
    seconds = statistics.median(bench.run("--help").seconds for _ in range(3))
    bench.report("`--help`", f"{seconds:.2f} s", "0.3 s", 0.3 / seconds)

"""`sync --follow` under steady traffic. What piles up shows only with time."""

import json
import random
import time
from pathlib import Path

import polars as pl
from deltalake import DeltaTable

from benchmarks.daemon import running
from benchmarks.harness import megabytes, p99
from benchmarks.sensors import audit_traffic, content_latency, graph_traffic, user_latency
from cache_platform.sandbox import sample_events
from cache_platform.stores.connections import Connections
from cache_platform.streams.consume import FLUSH_SECONDS
from cache_platform.users.tables import UserTables


def following(bench, stream):
    return running(bench, "cache-platform", "sync", stream, "--follow", ready="")


def latencies(latency, bench, topics, seconds):
    waits, until = [], time.monotonic() + seconds
    while time.monotonic() < until:
        waits.append(latency(bench, topics, f"mark {time.time()}."))
    return waits


def traffic_with_a_hot_entry(bench, topics):
    """Every fiftieth event is for entry 0."""
    return graph_traffic(bench, topics, lambda n: n % 50_000 if n % 50 else 0)


def add_a_day_of_commits(bench):
    """Empty ones, to each table that an updater writes. deltalake lists them all whenever it commits or opens."""
    folder = Path(bench.settings.data_dir)
    for table in (*folder.glob("*_updates"), *folder.glob("*_journal"), folder / "user_app_values"):
        first = DeltaTable(table).version() + 1
        commit = json.dumps({"commitInfo": {"timestamp": int(time.time() * 1000)}})
        for version in range(first, first + 86_400 // FLUSH_SECONDS):
            (table / "_delta_log" / f"{version:020}.json").write_text(commit)
        DeltaTable(table).create_checkpoint()


def after_a_day(bench):
    """Two minutes of each stream on tables that have been busy for a day. One content entry is large and hot."""
    bench.empty()
    bench.with_user_table()

    with bench.topics() as topics:
        body = random.Random(1).randbytes(25_000).hex()
        topics.send(topics.graph, [sample_events.graph_event(sample_events.content_id(0), {"body": body})])
        bench.run("sync")
        add_a_day_of_commits(bench)
        for stream, latency, events, log in (
            ("users", user_latency, audit_traffic, "user_updates"),
            ("content", content_latency, traffic_with_a_hot_entry, "content_updates"),
        ):
            with following(bench, stream) as run:
                latencies(latency, bench, topics, 15)  # past the hand-over from the backlog's run to the hour's
                with events(bench, topics):
                    waits = latencies(latency, bench, topics, 120)
                size = megabytes(run)
            disk = sum(file.stat().st_size for file in Path(bench.settings.data_dir, log).glob("*.parquet")) / 2**20
            bench.report(
                f"`sync --follow`, {stream}: two minutes after a busy day",
                f"p99 {p99(waits):.2f} s, longest {max(waits):.1f} s; {size:,.0f} MB, and {disk:,.0f} MB of log",
                "p99 under 0.5 s",
                0.5 / p99(waits),
            )
    bench.empty()


def busy_half_hour(bench):
    """One run under steady traffic, with a school renamed each minute."""
    bench.empty()
    bench.with_user_table()
    with Connections(bench.settings) as connections:
        users = UserTables(connections.root).base.scan()
        schools, waits = users.select(pl.col("schoolid").drop_nulls().head(30)).collect().to_series(), []

    with bench.topics() as topics, following(bench, "users") as run:
        user_latency(bench, topics, str(time.time()))
        with audit_traffic(bench, topics):
            for school in schools:
                bench.database.insert("sunbird", "organisation", [{"id": school, "orgname": f"School {time.time()}"}])
                topics.send(topics.audit, [sample_events.audit_event(school, kind="Organisation")])
                waits += (minute := latencies(user_latency, bench, topics, 60))
                print(f"  longest wait {max(minute):.2f} s; {(size := megabytes(run)):,.0f} MB", flush=True)
    late = p99(waits)
    bench.report(
        "`sync --follow`, users: half an hour at 1,000 events/s",
        f"p99 {late:.2f} s, longest {max(waits):.1f} s; {size:,.0f} MB at the end",
        "p99 under 0.5 s",
        0.5 / late,
    )
    bench.run("sync", "users")
    bench.report("`check users` after that", f"{bench.run('check', 'users')}; no drift")
    bench.empty()

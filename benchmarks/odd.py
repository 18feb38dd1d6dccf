"""Inputs of other shapes than the usual sample's, and the commands that the other parts do not time."""

import tempfile
from pathlib import Path

import orjson

from cache_platform.sandbox import sample_events
from cache_platform.sandbox.api import set_behaviour
from cache_platform.sandbox.sample_courses import COURSE_ORG, SampleCourses, batch_id
from cache_platform.sandbox.sample_users import SampleUsers, user_id
from cache_platform.sandbox.seed import seed_courses, seed_users

EVENTS = 100_000
LEARNERS = 1_000_000


class Joiners(SampleUsers):
    def user(self, number):
        row, (first, *_) = super().user(number)
        return row, [first | {"organisationid": self.school_id((number + n * 7) % self.schools)} for n in range(100)]


def odd_users(bench):
    for keyspace, what, sample in (
        ("one_school", "50,000 users and one school", SampleUsers(50_000, schools=1)),
        ("many_schools", "50,000 users and 1,000,000 schools", SampleUsers(50_000, schools=1_000_000)),
        ("joiners", "10,000 users of 100 memberships each", Joiners(10_000, schools=5000)),
    ):
        bench.once(keyspace, lambda database: seed_users(database, sample, keyspace))  # noqa: B023
        bench.empty()
        rebuilt, checked = (bench.run(*words, cassandra_keyspace=keyspace) for words in (["rebuild"], ["check"]))
        bench.report(f"`rebuild`, then `check`: {what}", f"{rebuilt}; {checked}")
    bench.empty()


def odd_events(bench):
    text = {f"part{n}": " ".join(map(str, range(n * 1000, n * 1000 + 200))) for n in range(10, 52)}
    large = (sample_events.graph_event(sample_events.content_id(n), text) for n in range(5000))
    for stream, what, count, events in (
        ("content", "of 50 kB", 5000, large),
        ("content", "for one node", EVENTS, (sample_events.content_updated(0, n) for n in range(EVENTS))),
        ("users", "for one user", EVENTS, (sample_events.audit_event(user_id(0)) for _ in range(EVENTS))),
    ):
        bench.empty()
        with bench.topics() as topics:
            topics.send(topics.graph if stream == "content" else topics.audit, events)
        timed = bench.run("sync", stream)
        bench.report(f"`sync {stream}`: {count:,} events {what}", f"{count / timed.seconds:,.0f}/s; {timed}")

    bench.empty()
    set_behaviour(bench.settings.user_api_url, delay_ms=1000, one_answer=True)
    with bench.topics() as topics:
        topics.send(topics.audit, (sample_events.audit_event(user_id(n)) for n in range(1280)))
    timed = bench.run("sync", "users", user_source="api")
    set_behaviour(bench.settings.user_api_url)
    bench.report("`sync users`: 1,280 events, API at 1 s", f"{timed}, of which 20 s are the calls")
    bench.empty()


def content(bench):
    bench.empty()
    with tempfile.TemporaryDirectory() as folder, (export := Path(folder, "content.json")).open("wb") as lines:
        for event in map(sample_events.content_created, range(200_000)):
            values = {name: change["nv"] for name, change in event["transactionData"]["properties"].items()}
            lines.write(orjson.dumps(values | {"identifier": event["nodeUniqueId"]}) + b"\n")
        lines.flush()
        bench.report("`load content`, 200,000 entries", str(bench.run("load", "content", str(export))))
    bench.report("`upkeep` of those", str(bench.run("upkeep")))
    bench.report("`check content` of those", str(bench.run("check", "content", kafka_servers="", env="")))
    bench.redis[5].flushall()
    bench.report("`restore content` of those", str(bench.run("restore", "content")))
    bench.empty()


def huge_batch(bench):
    def seed(database):
        seed_users(database, SampleUsers(LEARNERS), "huge")
        seed_courses(database, SampleCourses(LEARNERS, batches=1), "huge", "huge")

    bench.once(f"batch-of-{LEARNERS}", seed)
    bench.empty()
    settings = {"env": "huge", "cassandra_keyspace": "huge", "courses_keyspace": "huge_courses"}
    bench.run("rebuild", **settings)
    for kind in ("progress", "userinfo", "response"):
        with tempfile.TemporaryDirectory() as out:
            asked = ["--batch", batch_id(0), "--org", COURSE_ORG, "--out", out]
            timed = bench.run("report", kind, *asked, **settings, report_password="bench")
        bench.report(f"`report {kind}`: one batch of {LEARNERS:,}", str(timed))
    bench.empty()

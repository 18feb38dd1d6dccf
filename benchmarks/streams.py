"""The two updaters through `sync`, beside kafka-python draining the same topic and only parsing it."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import orjson
from kafka import KafkaConsumer, TopicPartition

from benchmarks.harness import Round, middle, spread
from cache_platform.sandbox import sample_events
from cache_platform.sandbox.api import set_behaviour
from cache_platform.sandbox.sample_users import user_id

EVENTS = 300_000
GOALS = {"users": 0.09, "content": 0.32}  # shares of the bare rate
API_EVENTS, API_DELAY_MS, API_CONCURRENCY = 60_000, 70, 64


def audit_events(bench, count=EVENTS):
    """Each names a different user."""
    return (sample_events.audit_event(user_id(n % (bench.users - 1))) for n in range(count))


def graph_events():
    """A third are creations of 30 properties, and the rest updates of 4."""
    nodes = EVENTS // 3
    yield from map(sample_events.content_created, range(nodes))
    yield from (sample_events.content_updated(n * 7919 % nodes, n) for n in range(EVENTS - nodes))


def bare_rate(topics, topic):
    """In a fresh process, as `sync` is, and the better of two tries."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return max(fresh.map(_drain, [topics.options] * 2, [topic] * 2))


def _drain(options, topic):
    consumer = KafkaConsumer(**options, auto_offset_reset="earliest", enable_auto_commit=False)
    consumer.assign([TopicPartition(topic, partition) for partition in range(2)])
    began, count = time.monotonic(), 0
    while count < EVENTS:
        for records in consumer.poll(1000, 5000).values():
            for record in records:
                orjson.loads(record.value)  # keeping the results would halve the rate
            count += len(records)
    rate = count / (time.monotonic() - began)
    consumer.close()
    return rate


def sync(bench):
    rounds = {stream: [] for stream in GOALS}
    with bench.topics() as topics:
        topics.send(topics.audit, audit_events(bench))
        topics.send(topics.graph, graph_events())
        for _ in range(bench.rounds):
            bench.empty()  # and with it the checkpoints
            bench.with_user_table()
            for stream, topic in zip(GOALS, (topics.audit, topics.graph), strict=True):
                bare, timed = bare_rate(topics, topic), bench.run("sync", stream)
                rounds[stream].append(Round(bare, timed, EVENTS / timed.seconds / bare))
                print(f"  {stream}: bare {bare:,.0f}/s; sync {timed}", flush=True)
    for stream, goal in GOALS.items():
        bare, timed, share = middle(rounds[stream])
        shares = f"{share:.1%} of the bare {bare:,.0f}/s ({spread(rounds[stream], '{:.1%}')})"
        measured = f"{EVENTS / timed.seconds:,.0f}/s, {shares}; {timed}. CPU: {timed.cpu_text}"
        bench.report(f"`sync {stream}`", measured, f"{goal:.0%} of the bare rate", share / goal)


def api(bench):
    bench.with_user_table()
    set_behaviour(bench.settings.user_api_url, delay_ms=API_DELAY_MS, one_answer=True)
    with bench.topics() as topics:
        topics.send(topics.audit, audit_events(bench, API_EVENTS))
        timed = bench.run("sync", "users", user_source="api")
    set_behaviour(bench.settings.user_api_url)
    bench.empty()  # its users are all alike now
    rate, limit = API_EVENTS / timed.seconds, API_CONCURRENCY * 1000 / API_DELAY_MS
    bench.report(
        "`sync users`, API at 70 ms",
        f"{rate:,.0f}/s, {rate / limit:.0%} of {limit:.0f}/s. CPU: {timed.cpu_text}",
        "90%",
        rate / limit / 0.9,
    )

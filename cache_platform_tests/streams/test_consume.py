import gc
import itertools
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest
from cassandra.cluster import ResponseFuture
from kafka import KafkaProducer, TopicPartition

from cache_platform.cli import streams
from cache_platform.content.dialcode_api import DialcodeLookup
from cache_platform.content.updater import ContentUpdater
from cache_platform.errors import OutageError
from cache_platform.parallel import tuned_for_bulk
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform.stores import compaction
from cache_platform.stores.delta import Table
from cache_platform.stores.ledger import Fence
from cache_platform.streams import batches, compacting, consume
from cache_platform.streams.status import status, wait_until_logged
from cache_platform.users.updater import UserUpdater
from cache_platform_tests.world import eventually


def nodes(*names):
    return [graph_event(name, {"name": name}) for name in names]


def test_bad_messages_are_kept_with_reasons_and_their_neighbours_apply(world):
    bad = {
        "not JSON": b"{oops",
        "not UTF-8": b'{"ignored": "\xff"}',
        "empty": None,
        "wrong shape: Expected `object`, got `array`": b"[1]",
        "wrong shape: Expected `str | null`, got `int` - at `$.nodeUniqueId`": b'{"nodeUniqueId": 5}',
        "nested over 100 deep": b'{"a":' * 101 + b"1" + b"}" * 101,
        "over 4 MiB": b'"' + b"x" * 2**22 + b'"',
    }
    world.graph(*nodes("before"), *bad.values(), graph_event("after", {"text": "[{" * 200}))
    assert "9 events taken, 2 applied, 7 dead letters" in world.run("sync", "content")
    assert set(world.entries()) == {"before", "after"}
    listed = [f"{world.topics.graph}  partition 0  offset {n}  {reason}" for n, reason in enumerate(bad, 1)]
    assert world.run("dead-letters", "list").splitlines() == [*listed, "7 dead letters."]
    letters = ContentUpdater(world.connections()).dead_letters
    letters.add(next(letters.by_file())[1])  # as after a run that died before its checkpoint
    assert "content: 7 replayed, 7 still dead" in world.run("dead-letters", "replay")
    ((_, letters),) = ContentUpdater(world.connections()).dead_letters.by_file()
    assert [letter.value for letter in letters] == list(bad.values())


def test_a_flood_halts_one_updater_and_not_the_other(world):
    world.audit(*nodes("wrong topic") * 1100)
    world.graph(*nodes("a"))
    assert "is flooded with bad messages" in world.fail("sync")
    assert set(world.entries()) == {"a"}
    assert "1,100 dead letters" in world.run("sync", "users", "--confirm")


def test_a_flood_is_counted_across_a_run_that_dies_just_after_its_checkpoint(world, monkeypatch):
    world.graph(*[b"{oops"] * 900)
    with monkeypatch.context() as dying:
        dying.setattr(Fence, "note", Mock(side_effect=OutageError("Redis is away.")))
        world.fail("sync", "content")
    world.graph(*[b"{oops"] * 200)
    assert status(ContentUpdater(world.connections())).lag == 200
    assert "is flooded with bad messages" in world.fail("sync", "content")


def test_an_outage_leaves_the_checkpoint_where_it_was(world):
    world.user("u")
    world.audit(audit_event("u"))
    world.users_db.config_set("maxmemory", 1)
    try:
        assert "USER_REDIS_URL refused a command" in world.fail("sync", "users")
    finally:
        world.users_db.config_set("maxmemory", 0)
    assert "1 applied" in world.run("sync", "users")


def test_it_starts_where_upstream_stopped_and_commits_to_its_own_group(world):
    world.graph(*nodes("theirs", "ours"))
    world.graph(*nodes("other partition"), partition=1)
    first, theirs = TopicPartition(world.topics.graph, 0), f"{world.env}-content-cache-updater-group"
    ContentUpdater(world.connections()).topic.commit(theirs, {0: 1})
    world.run("sync", "content")
    assert set(world.entries()) == {"ours", "other partition"}
    groups = world.topics.admin.list_group_offsets([theirs, ours := f"{world.env}-cache-platform-content"])
    assert (groups[theirs][first].offset, groups[ours][first].offset) == (1, 2)


def test_a_new_data_directory_goes_on_from_the_checkpoint_in_redis(world):
    world.graph(*nodes("a"))
    world.run("sync", "content")
    world.set(data_dir=world.folder / "new")
    world.graph(*nodes("b"))
    assert "1 events taken" in world.run("sync", "content")
    assert "0 of 2 entries differ" in world.run("check", "content")


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_read(world, codec):
    producer = KafkaProducer(**world.topics.options, compression_type=codec)
    producer.send(world.topics.graph, json.dumps(graph_event("a", {"text": "x" * 5000})).encode()).get(10)
    producer.close()
    world.run("sync", "content")
    assert set(world.entries()) == {"a"}


def test_aborted_transactions_are_not_applied_and_their_markers_do_not_hang(world):
    producer = KafkaProducer(**world.topics.options, transactional_id=world.env)
    producer.init_transactions()
    for name, end in (("committed", producer.commit_transaction), ("aborted", producer.abort_transaction)):
        producer.begin_transaction()
        producer.send(world.topics.graph, json.dumps(nodes(name)[0]).encode(), partition=0).get(10)
        end()
    producer.close()
    updater = ContentUpdater(world.connections())
    eventually(lambda: updater.topic.bounds().end[0] == 4)
    world.run("sync", "content")
    assert set(world.entries()) == {"committed"}
    assert status(updater).lag == 0


def test_added_partitions_and_a_recreated_topic_are_read_from_their_start(world):
    world.graph(*nodes("a", "b"))
    world.run("sync", "content")
    world.topics.recreate()
    world.topics.admin.create_partitions({world.topics.graph: 3})
    eventually(lambda: len(ContentUpdater(world.connections()).topic.bounds().end) == 3)
    world.graph(*nodes("c", "d", "e"))  # longer than the old topic, so only its id tells
    world.graph(*nodes("f"), partition=2)
    world.run("sync", "content")
    assert set(world.entries()) == set("abcdef")


def test_expired_offsets_fail_a_check_that_says_what_to_do(world):
    world.user("u")
    world.audit(audit_event("u"))
    world.run("sync", "users")
    world.audit(*[audit_event("u")] * 4)
    world.topics.admin.delete_records({TopicPartition(world.topics.audit, 0): 4})
    result = world.attempt("sync", "users")
    assert "1 applied" in result.out
    assert f"3 events of {world.topics.audit} expired unread. Run `cache-platform rebuild`" in result.error
    assert "expired unread" in world.attempt("doctor").out
    world.run("rebuild")
    assert "expired unread" not in world.attempt("doctor").out


def test_a_missing_topic_or_broker_names_the_setting(world):
    world.graph()
    world.set(env="elsewhere")
    assert "There is no topic elsewhere.learning.graph.events" in world.fail("sync", "content")
    world.set(graph_kafka_servers="127.0.0.1:1")
    assert "GRAPH_KAFKA_SERVERS" in world.fail("sync", "content")


def test_a_run_that_wakes_from_a_pause_writes_nothing(world):
    world.graph(*nodes("a"))
    paused = world.start("sync", "content", "--follow")
    assert "1 applied" in paused.stdout.readline()
    world.graph(*nodes("b"))
    eventually(lambda: "b" in world.entries())
    assert "left to another run" in world.run("sync", "content")  # it waits for the follower's checkpoint
    paused.send_signal(signal.SIGSTOP)
    world.expire_leases()
    world.graph(*nodes("c"))
    lease = ContentUpdater(world.connections()).leases["content"]
    assert lease.take()
    with lease.kept():
        paused.send_signal(signal.SIGCONT)
        assert "Another run took over" in paused.stdout.readline()
        assert "c" not in world.entries()


def test_small_files_are_compacted_and_lose_nothing(world, monkeypatch):
    monkeypatch.setattr(compaction, "CROWD", 3)
    for name in "abc":
        world.graph(*nodes(name))
        world.run("sync", "content")
    updater = ContentUpdater(world.connections())
    assert [len(table.files) for table in (*updater.logs()["content"], updater.journal().table)] == [1, 1]
    assert status(updater).lag == 0
    assert "0 of 3 entries differ" in world.run("check", "content")


class EnoughError(Exception):
    pass


def follow_users(world, monkeypatch, flushed):
    """One run that gets an event for another user after each flush, until `flushed` returns true."""
    users = (f"u{n}" for n in itertools.count())

    def send():
        world.user(user := next(users))
        world.audit(audit_event(user))

    def go_on():
        if flushed():
            raise EnoughError
        send()

    monkeypatch.setattr(consume, "FLUSH_SECONDS", 0)
    send()
    updater, follow = UserUpdater(world.connections()), consume.Follow(datetime.now(UTC) + timedelta(seconds=30))
    with pytest.raises(EnoughError):
        consume.consume(updater, follow, go_on)


def test_a_log_is_compacted_while_its_run_goes_on(world, monkeypatch):
    monkeypatch.setattr(compacting, "COMPACT_SECONDS", 0.1)
    store = world.store()
    follow_users(world, monkeypatch, lambda: any(file.rows >= compaction.CROWD for file in store.tables().log.files))
    tickets = store.tables().log.scan().collect()["ticket"].sort().to_list()
    assert tickets == list(range(tickets[0], tickets[-1] + 1))


def test_events_go_on_while_the_storage_stalls_and_the_checkpoint_does_not(world, monkeypatch):
    append, seen = Table.append, []

    def stalled(table, rows, **marks):
        if table.name == "content_updates" and len(rows) and not seen:
            world.graph(*nodes("later"))
            eventually(lambda: "later" in world.entries(), seconds=20)
            seen.append(status(updater).lag)
        append(table, rows, **marks)

    monkeypatch.setattr(Table, "append", stalled)
    monkeypatch.setattr(consume, "FLUSH_SECONDS", 0)
    world.graph(*nodes("first"))
    updater = ContentUpdater(world.connections())
    counts = consume.consume(updater, consume.Follow(datetime.now(UTC) + timedelta(minutes=1), quiet_seconds=2))
    assert (seen, counts["taken"], status(updater).lag) == ([2], 2, 0)
    assert sorted(updater.logs()["content"][0].scan().collect()["id"]) == ["first", "later"]


def test_events_go_on_while_fetched_dial_codes_are_logged(world, monkeypatch):
    append, still_wanted = Table.append, []

    def stalled(table, rows, **marks):
        if table.name == "dialcode_updates" and len(rows) and not still_wanted:
            world.graph(*nodes("later"))
            eventually(lambda: "later" in world.entries(), seconds=20)
            still_wanted.append(updater.has_work_left())
        append(table, rows, **marks)

    monkeypatch.setattr(Table, "append", stalled)
    monkeypatch.setattr(consume, "FLUSH_SECONDS", 0)
    world.graph(graph_event("do_1", {"dialcodes": ["NEW1"]}))
    updater = ContentUpdater(world.connections())
    counts = consume.consume(updater, consume.Follow(datetime.now(UTC) + timedelta(minutes=1), quiet_seconds=2))
    assert (still_wanted, counts["dialcodes/fetched"], updater.has_work_left()) == ([True], 1, False)


def test_a_long_run_does_not_hoard_the_drivers_garbage(world, monkeypatch):
    monkeypatch.setattr(batches, "LOOK_SECONDS", 0)
    gc.collect()
    flushes, left = itertools.count(), []

    def flushed():
        if done := next(flushes) == 15:
            left.extend(thing for thing in gc.get_objects() if type(thing) is ResponseFuture)
        return done

    with tuned_for_bulk():
        follow_users(world, monkeypatch, flushed)
    assert len(left) < 15  # each event made at least two


def test_following_both_streams_starts_again_the_one_that_stops(world, monkeypatch):
    monkeypatch.setattr(streams, "RESTART_SECONDS", 0.2)
    start, started = subprocess.Popen, []

    def stand_in(command):
        """Only the first for content stops by itself."""
        started.append(command[-1])
        if len(started) == 3:
            raise KeyboardInterrupt
        return start([sys.executable, "-c", "" if command[-1] == "content" else "import time; time.sleep(60)"])

    monkeypatch.setattr(subprocess, "Popen", stand_in)
    with pytest.raises(KeyboardInterrupt):
        streams.sync(follow=True)
    assert started == ["users", "content", "content"]


def test_a_drain_ends_though_the_topic_has_become_shorter_than_it_was(world, monkeypatch):
    world.graph(*nodes("a"))
    now = status(ContentUpdater(world.connections()))
    before = [now._replace(bounds=now.bounds._replace(end={0: 5, 1: 0}))]  # a leader with five gave way to one with one
    monkeypatch.setattr(consume, "status", lambda updater: before.pop() if before else status(updater))
    assert "1 events taken" in world.run("sync", "content")


def test_a_check_does_not_wait_for_messages_that_the_topic_has_lost(world, monkeypatch):
    world.graph(*nodes("a"))
    world.run("sync", "content")
    now = status(updater := ContentUpdater(world.connections()))
    before = [now._replace(bounds=now.bounds._replace(end={0: 5, 1: 0}))]
    monkeypatch.setattr("cache_platform.streams.status.status", lambda _: before.pop() if before else status(updater))
    assert wait_until_logged(updater)


def test_events_go_on_while_a_run_waits_for_its_last_dial_codes(world, monkeypatch):
    ask = DialcodeLookup.ask

    def slowly(lookup, codes):
        if codes:
            world.graph(*nodes("later"))
            eventually(lambda: "later" in world.entries(), seconds=30)
        return ask(lookup, codes)

    monkeypatch.setattr(DialcodeLookup, "ask", slowly)
    monkeypatch.setattr(consume, "FLUSH_SECONDS", 3600)  # so the codes are first asked for at the end
    monkeypatch.setattr(consume, "LAST_WAITS", [0.1] * 1000)
    world.graph(graph_event("do_1", {"dialcodes": ["NEW1"]}))
    said = world.run("sync", "content")
    assert "2 events taken" in said
    assert "1 dial codes fetched" in said
    assert "nothing new" in world.run("sync", "content")

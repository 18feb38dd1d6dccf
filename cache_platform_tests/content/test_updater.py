import json
from datetime import UTC, datetime, timedelta

import polars as pl

from cache_platform.content.store import EntryStore
from cache_platform.sandbox.sample_events import graph_event


def test_events_merge_into_both_caches(world):
    world.graph(
        graph_event(
            "do_1", {"name": "Old", "board": "CBSE", "medium": "Hindi", "createdOn": "?"}, operation="CREATE", ets=1
        ),
        graph_event("do_1", {"name": "New", "board": None, "big": 2**70}, ets=3),
        graph_event("do_1", {"name": "Late", "status": "Live"}, ets=2),
        graph_event("do_1.img", {"name": "Draft"}, kind="ContentImage"),
        graph_event("do_1") | {"transactionData": {"properties": {"name": {"ov": "New"}}}},
        graph_event("ab12", {"generated_on": "2021-01-01T00:00:00", "createdOn": "as it came"}, kind="DIALCODE"),
        graph_event("", {"a": 1}),
        graph_event("x", {"a": 1}, kind=""),
    )
    out = world.run("sync", "content")
    assert all(
        part in out
        for part in (
            "8 events taken",
            "4 applied",
            "1 unreadable dates",
            "1 skipped: no properties",
            "1 dial codes applied",
        )
    )
    assert world.entries() == {
        "do_1": {
            "identifier": "do_1",
            "objectType": "Content",
            "name": "New",
            "medium": ["Hindi"],
            "status": "Live",
            "big": 2**70,
        },
        "do_1.img": {"identifier": "do_1.img", "objectType": "ContentImage", "name": "Draft"},
    }
    assert world.entries(world.dialcode_db) == {
        "AB12": {
            "identifier": "ab12",
            "objectType": "DIALCODE",
            "generated_on": "2021-01-01T00:00:00",
            "createdOn": "as it came",
        }
    }
    assert world.content_db.ttl("do_1") == -1


def test_what_upstream_left_is_taken_in_first_and_merged_into(world):
    world.content_db.set(
        "do_1", '{"name": "Theirs", "createdOn": 1.585729524E12, "lastUpdatedOn": "2021-02-12T01:16:07.750+0530"}'
    )
    world.content_db.set("do_2", '{"name": "Untouched"}')
    world.content_db.rpush("junk", "x")
    world.graph(graph_event("do_1", {"status": "Live"}, ets=1))
    world.run("sync", "content")
    world.content_db.flushall()
    world.run("restore", "content")
    merged = {"name": "Theirs", "createdOn": 1585729524000, "lastUpdatedOn": 1613072767750, "status": "Live"}
    assert world.entries() == {
        "do_1": merged | {"identifier": "do_1", "objectType": "Content"},
        "do_2": {"name": "Untouched"},
    }


def test_an_evicted_entry_is_merged_from_the_table_not_from_nothing(world):
    world.graph(graph_event("do_1", {"name": "Kept"}), graph_event("do_2", {"name": "Kept"}))
    world.run("sync", "content")
    world.content_db.delete("do_1")
    world.content_db.set("do_2", '{"name": "Vandalised"}')
    world.graph(graph_event("do_1", {"status": "Live"}), graph_event("do_2", {"status": "Live"}))
    world.run("sync", "content")
    assert [(entry["name"], entry["status"]) for entry in world.entries().values()] == [("Kept", "Live")] * 2


def test_a_delete_is_remembered_for_fourteen_days(world):
    world.graph(
        graph_event("do_1", {"name": "A"}, ets=1),
        graph_event("do_1", operation="DELETE", ets=5),
        graph_event("do_2", {"a": 1}),
    )
    world.run("sync", "content")
    store = EntryStore(world.connections(), "content")
    assert store.fold(datetime.now(UTC) + timedelta(days=13)) == 1
    world.graph(graph_event("do_1", {"name": "Late"}, ets=4))
    world.run("sync", "content")
    assert set(world.entries()) == {"do_2"}
    store.fold(datetime.now(UTC) + timedelta(days=15))
    assert pl.read_delta(str(world.data_dir / "content_metadata"))["id"].to_list() == ["do_2"]
    assert set(world.content_db.hkeys("cache-platform:stamps")) == {"cache-platform:", "do_2"}
    assert not store.needs_restore()


def test_codes_that_the_cache_lacks_are_fetched_and_a_failure_is_tried_again(world):
    world.dialcode_db.set("KNOWN", '{"status": "Live"}')
    world.graph(graph_event("do_1", {"dialcodes": ["known", "new1"], "reservedDialcodes": '{"XMISS": 1}'}))
    world.set(dialcode_api_token="wrong")
    assert "2 dial codes to try again" in world.run("sync", "content")
    assert "do_1" in world.entries()
    world.set(dialcode_api_token="sandbox-token")
    assert "1 dial codes fetched, 1 dial codes unknown" in world.run("sync", "content")
    assert world.entries(world.dialcode_db) == {
        "KNOWN": {"status": "Live"},
        "NEW1": {
            "identifier": "NEW1",
            "channel": "0127000000000000000",
            "status": "Draft",
            "batchcode": "batch-2",
            "generated_on": "2024-02-12T01:16:07.750",
        },
    }
    assert "nothing new" in world.run("sync", "content")


def test_an_event_cannot_overwrite_the_bookkeeping(world):
    world.graph(graph_event("cache-platform:state", {"a": 1}), json.dumps(graph_event("do_1", {"a": 1})).encode())
    assert "1 applied, 1 dead letters" in world.run("sync", "content")


def test_half_an_emoji_costs_an_entry_or_an_event_nothing_else(world):
    world.content_db.set("do_1", json.dumps({"name": "Cut \ud83d", "questionType": "registration"}))
    world.graph(json.dumps(graph_event("do_1", {"author": "\ude00 too", "medium": '["\\ud83d"]'})).encode())
    world.run("sync", "content"), world.run("check", "content")
    kept = {"name": "Cut \ufffd", "questionType": "registration", "author": "\ufffd too", "medium": ["\ufffd"]}
    assert world.entries() == {"do_1": kept | {"identifier": "do_1", "objectType": "Content"}}


def test_deep_json_in_a_string_or_an_inherited_entry_blocks_nothing(world):
    deep = "[" * 600 + "]" * 600
    world.content_db.mset({"do_1": '{"name": "Theirs"}', "do_2": f'{{"name": "Theirs", "deep": {deep}}}'})
    for changes in ({"keywords": deep[150:-150]}, {"status": "Live"}):
        world.graph(graph_event("do_1", changes), graph_event("do_2", changes))
        assert "2 applied" in world.run("sync", "content")
    for entry in world.entries().values():
        assert (entry["name"], entry["keywords"], entry["status"]) == ("Theirs", [deep[150:-150]], "Live")
    world.run("check", "content")

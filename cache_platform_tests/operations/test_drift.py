import csv
import itertools
import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from unittest.mock import Mock

import pytest

from cache_platform import drift
from cache_platform.content.store import EntryStore
from cache_platform.operations import caches
from cache_platform.sandbox import sample_events
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform.streams.consume import consume
from cache_platform.users import cache as user_cache
from cache_platform.users import drift as user_drift
from cache_platform.users.updater import UserUpdater
from cache_platform_tests.messages import messages
from cache_platform_tests.world import eventually, no_scan_is_left, once_before


def listed(result):
    """The rows of the file that a check names."""
    with open(re.search(r"The whole list: (.*)", result.out)[1], encoding="utf-8-sig") as file:  # noqa: PTH123
        return {tuple(row) for row in list(csv.reader(file))[1:]}


def snapshot(world):
    files = {path: path.stat().st_mtime_ns for path in world.data_dir.rglob("*") if "checks" not in path.parts}
    return files, world.users_db.info("persistence")["rdb_changes_since_last_save"]


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_comparison_picks_exactly_the_hashes_that_differ(world, monkeypatch, seed):
    """It compares Redis's answers unparsed, so they may be longer or shorter than hoped, or look like other answers."""
    rng, db = random.Random(seed), world.users_db
    names = ["आशा", "[bracket", "$-1\r\n", "\r\n:3\r\n*30\r\n", "x" * 600, "y" * 300_000]
    for number in range(30):
        world.user(f"u{number}", lastname=rng.choice(names))
    world.run("rebuild")
    monkeypatch.setattr(user_cache, "_COMPARED_AT_ONCE", 4)
    store = world.store()
    users = store.tables().users().collect()
    assert not list(store.cache.unlike(users))
    damages = [
        db.delete,
        lambda key: db.set(key, "text"),
        lambda key: db.hdel(key, "usersignintype"),
        lambda key: db.hset(key, "extra", ""),
        lambda key: db.hset(key, "firstname", "Usha"),
        lambda key: db.hset(key, "lastname", db.hget(key, "lastname")[:-1]),
    ]
    victims = rng.sample(users["userid"].to_list(), 8)
    for user in victims:
        rng.choice(damages)(f"user:{user}")
    assert sorted(store.cache.unlike(users)) == sorted(victims)


def test_random_damage_to_users_is_found_exactly_and_mended(world):
    ids, db, rng = world.sample(190), world.users_db, random.Random(5)
    world.audit(
        *(audit_event(user, producer="app", cdata=[("UserRole", "teacher")]) for user in (*ids, "guest", "guest2"))
    )
    world.run("rebuild"), world.run("sync", "users")
    healthy = world.all_cached()
    damages = [
        (lambda key: db.delete(key), ("cache", "missing", "")),
        (lambda key: db.set(key, "text"), ("cache", "wrong_type", "")),
        (lambda key: db.hset(key, "district", "Elsewhere"), ("cache", "stale", "district")),
        (lambda key: db.hdel(key, "email"), ("cache", "stale", "email")),
        (lambda key: db.hset(key, "framework_old", '["x"]'), ("cache", "stale", "framework_old")),
        (lambda key: db.hset(key, "externalid", "x"), ("cache", "stale", "externalid")),
        (lambda key: db.hset(key, "userlogintype", "x"), ("cache", "stale", "userlogintype")),
    ]
    *victims, changed, gone = rng.sample(ids, 42)
    expected = set()
    for user in victims:
        damage, difference = rng.choice(damages)
        damage(f"user:{user}")
        expected.add((user, *difference))
    db.delete("user:guest")
    db.hset("user:ghost", "firstname", "Nobody")
    world.change(changed, phone="new"), world.remove(gone)
    expected |= {("guest", "cache", "missing", ""), ("ghost", "cache", "orphan", "")}
    expected |= {
        (at[0], where, *at[1:])
        for where in ("cache", "table")
        for at in ((changed, "stale", "phone"), (gone, "orphan", ""))
    }

    before = snapshot(world)
    found = world.attempt("check", "users")
    assert listed(found) == expected
    assert "44 of 193 entries differ" in found.error
    assert snapshot(world) == before
    assert "0 of 191 entries differ" in world.run("check", "users", "--repair")
    healthy[changed]["phone"] = "new"
    del healthy[gone]
    assert world.all_cached() == healthy


@pytest.mark.parametrize("name", ["content", "dialcodes"])
def test_random_damage_to_entries_is_found_exactly_and_mended(world, name):
    make, db = (
        (sample_events.content_created, world.content_db)
        if name == "content"
        else (sample_events.dialcode_created, world.dialcode_db)
    )
    world.graph(*map(make, range(100)))
    world.run("sync", "content")
    healthy, rng = world.entries(db), random.Random(name)
    damages = [
        (lambda key: db.delete(key), [("missing", "")]),
        (lambda key: (db.delete(key), db.hset(key, "a", "b")), [("wrong_type", "")]),
        (lambda key: db.set(key, "{broken"), [("wrong_type", "")]),
        (lambda key: db.set(key, json.dumps(healthy[key] | {"status": "Odd"})), [("stale", "status")]),
        (
            lambda key: db.set(key, json.dumps(healthy[key] | {"medium": "Tamil"})),
            [("stale", "medium"), ("mistyped", "medium")],
        ),
        (lambda key: db.set(key, json.dumps(healthy[key] | {"blank": ""}, indent=1)), []),
    ]
    expected = {("THEIRS", "cache", "orphan", ""), ("THEIRS", "cache", "mistyped", "subject")}
    for key in rng.sample(sorted(healthy), 40):
        damage, differences = rng.choice(damages)
        damage(key)
        expected |= {(key, "cache", *difference) for difference in differences}
    db.set("THEIRS", '{"subject": "Maths"}')
    assert listed(world.attempt("check", name)) == expected
    world.run("check", name, "--repair")
    assert "0 of 101 entries differ" in world.run("check", name)
    assert {key: {k: v for k, v in e.items() if v != ""} for key, e in world.entries(db).items()} == healthy | {
        "THEIRS": {"subject": ["Maths"]}
    }


def test_upstreams_cache_can_be_checked_with_no_tables_and_its_spellings_are_not_drift(world):
    world.user("u", firstname="[Old", framework={"medium": ["Hindi", "Urdu"]}, profileusertype='{"type":"teacher"}')
    world.user("unescaped", firstname="[Old")
    theirs = {
        "firstname": "\\[Old",
        "lastname": "",
        "rootorgid": "board",
        "status": "1.0",
        "usersignintype": "Validated",
        "grade": "[]",
    }
    theirs |= {"userlogintype": "student", "theirs": "x"}
    lists = {"medium": '["Hindi", "Urdu"]', "framework_medium": '[ "Hindi","Urdu" ]', "usertype": "teacher"}
    lists["profileusertypes"] = '\\[{"subType":null,"type":"teacher"}]'
    world.users_db.hset("user:u", mapping=theirs | lists | {"userid": "u"})
    world.users_db.hset("user:unescaped", mapping=theirs | {"userid": "unescaped", "firstname": "[Old"})
    world.users_db.hset("user:guest", "usersignintype", "Validated")
    world.content_db.set("do_1", '{"createdOn": 1.585729524E12, "name": "null"}')
    before = snapshot(world)[1]
    result = world.attempt("check")
    assert listed(result) == {("unescaped", "cache", "stale", "firstname")}
    assert "content_cache: 0 of 1 entries differ. The table is empty, so completeness is unknown." in result.out
    assert snapshot(world)[1] == before
    assert [path.name for path in world.data_dir.iterdir()] == ["checks"]


def test_repair_keeps_a_guest_with_blanks_and_says_what_it_cannot_mend(world):
    world.user("u")
    world.run("rebuild")
    world.users_db.hset("user:guest", mapping={"userlogintype": "student", "firstname": ""})
    world.content_db.set("do_bad", "not JSON")
    world.run("rebuild", "--id", "guest")
    assert "`load` it from an export, or delete it" in world.fail("check", "--repair")
    assert world.cached("guest")["userlogintype"] == "student"
    world.users_db.delete("user:u")
    assert world.fail("check").count("failed has_no_drift") == 2
    (world.folder / "export.json").write_text('{"identifier": "do_bad"}')
    world.run("load", "content", "export.json"), world.run("check", "content")


def test_repair_asks_before_removing_many(world):
    world.user("u")
    world.run("rebuild")
    for n in range(101):
        world.users_db.hset(f"user:ghost{n}", "firstname", "Nobody")
    assert "would remove 101 users" in world.fail("check", "users", "--repair")
    assert len(world.all_cached()) == 102
    assert "101 removed" in world.run("check", "users", "--repair", "--confirm")
    assert set(world.all_cached()) == {"u"}


def test_the_sampled_check_finds_damage_too(world):
    world.user("u")
    world.graph(graph_event("do_1", {"a": 1}))
    world.run("rebuild"), world.run("sync", "content")
    world.users_db.delete("user:u"), world.content_db.set("do_1", "{}")
    assert [
        caches.check(caches.store_of(world.connections(), name), sampled=True).drifted for name in caches.CACHES
    ] == [1, 1, 0]


@pytest.mark.slow
def test_live_traffic_raises_no_false_alarm(world):
    ids = world.sample(300)
    world.graph(*map(sample_events.content_created, range(100)))
    world.run("rebuild"), world.run("sync", "content")
    world.start("sync", "users", "--follow"), world.start("sync", "content", "--follow")
    stop, rng = threading.Event(), random.Random(1)

    def traffic():
        while not stop.wait(0.05):
            users = rng.sample(ids, 10)
            world.put("user", *({"id": user, "firstname": str(rng.random())} for user in users))
            world.audit(*map(audit_event, users))
            world.graph(*(sample_events.content_updated(rng.randrange(120), rng.randrange(10**6)) for _ in range(10)))

    sender = threading.Thread(target=traffic)
    sender.start()
    try:
        eventually(lambda: world.users_db.exists("cache-platform:touched"))
        stores = [caches.store_of(world.connections(), name) for name in ("users", "content")]
        with ThreadPoolExecutor(2) as both:  # each mostly waits for its updater
            assert [findings.drifted for findings in both.map(caches.check, stores)] == [0, 0]
    finally:
        stop.set()
        sender.join()


def test_a_change_whose_updater_is_just_starting_is_no_drift(world):
    world.user("u")
    world.run("rebuild")
    world.change("u", firstname="New")
    world.audit(audit_event("u"))
    starting = threading.Timer(2, lambda: consume(UserUpdater(world.connections())))
    starting.start()
    assert caches.check(world.store()).drifted == 0
    starting.join()


def test_a_guest_who_keeps_repeating_a_role_is_no_drift(world, monkeypatch):
    world.user("u")
    world.run("rebuild")
    updater, times = UserUpdater(world.connections()), itertools.count(1)
    updater.begin()

    def log_and_hear_it_again(*_, **__):
        updater.flush()
        event = audit_event("guest", producer="app", cdata=[("UserRole", "teacher")], ets=next(times))
        updater.write(updater.prepare(messages(event)), {})
        return True

    log_and_hear_it_again(), log_and_hear_it_again()
    monkeypatch.setattr(user_drift, "wait_until_logged", log_and_hear_it_again)
    assert user_drift.check(world.store()).drifted == 0


def test_a_check_waits_for_a_load_to_log_its_entries(world, monkeypatch):
    (world.folder / "export").write_text('{"identifier": "first"}')
    world.run("load", "content", "export")
    (world.folder / "export").write_text('{"identifier": "second"}')
    store, checks = caches.store_of(world.connections(), "content"), []
    with ThreadPoolExecutor(1) as beside:

        def check_before_the_log_has_it():
            checks.append(beside.submit(caches.check, store))
            wait(checks, timeout=2)

        once_before(monkeypatch, EntryStore, "flush", check_before_the_log_has_it)
        world.run("load", "content", "export")
    assert (checks[0].result().compared, checks[0].result().drifted) == (2, 0)


def test_a_check_that_is_interrupted_leaves_no_thread_waiting(world, monkeypatch):
    world.sample(50)
    monkeypatch.setattr(drift, "_READ_AGAIN_AT", 1)
    monkeypatch.setattr(user_drift, "wait_until_logged", Mock(side_effect=KeyboardInterrupt))
    with no_scan_is_left(), pytest.raises(KeyboardInterrupt) as kept:
        user_drift.check(world.store())
    assert kept.traceback

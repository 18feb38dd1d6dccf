import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from cache_platform.errors import SupersededError
from cache_platform.sandbox.sample_events import audit_event
from cache_platform.stores.delta import Table
from cache_platform.streams import consume
from cache_platform.streams.status import status
from cache_platform.users import drift, rebuild, rename_queue, renames
from cache_platform.users.cassandra_source import CassandraSource
from cache_platform.users.store import UserStore
from cache_platform.users.updater import UserUpdater
from cache_platform_tests.world import eventually, from_app


def test_an_event_reads_the_user_again_once_and_resolves_a_new_school(world):
    world.user("u", lastname="Rao")
    world.run("rebuild")
    world.put("organisation", {"id": "new", "orgname": "New School", "organisationtype": 2})
    world.put("user_organisation", {"userid": "u", "organisationid": "new"})
    world.change("u", lastname=None)
    world.audit(*[audit_event("u", state="UPDATED", kind="user")] * 50)
    assert "50 events taken, 50 applied, 1 users read" in world.run("sync", "users")
    assert world.cached("u")["schoolname"] == world.table()["u"]["schoolname"] == "New School"
    assert "lastname" not in world.cached("u")
    assert "nothing new" in world.run("sync", "users")


def test_with_no_backlog_the_next_batch_waits_for_the_last_read(world, monkeypatch):
    world.audit(audit_event("u"))
    ended = []
    monkeypatch.setattr(UserUpdater, "_read", lambda *_: (time.sleep(1), ended.append("u")))
    updater = UserUpdater(world.connections())
    with closing(updater.batches(status(updater).start)) as taken:
        next(batch for batch in taken if batch.messages)
        next(taken)
        assert ended == ["u"]


@pytest.mark.parametrize("reads_first", ["the first batch", "the second batch"])
def test_the_later_read_stands_whichever_batch_it_is_for(world, monkeypatch, reads_first):
    world.user("u", firstname="Old"), world.user("the first batch"), world.user("the second batch")
    world.run("rebuild")
    world.audit(*(audit_event("u", cdata=[("FromAccountId", f"the {n} batch")]) for n in ("first", "second")))
    read, changed = UserStore.read, threading.Event()

    def with_a_change_between(store, ids, *others):
        assert reads_first in ids or changed.wait(30)
        fresh = read(store, ids, *others)
        world.change("u", firstname="New")
        changed.set()
        return fresh

    monkeypatch.setattr(CassandraSource, "batch_size", 1)
    monkeypatch.setattr(UserStore, "read", with_a_change_between)
    world.run("sync", "users")
    assert world.cached("u")["firstname"] == world.table()["u"]["firstname"] == "New"


def test_what_is_not_ours_is_counted_by_reason(world):
    world.user("u")
    world.audit(
        audit_event("u", kind="Content"),
        audit_event("u", state="Assign"),
        audit_event("u", producer="portal"),
        audit_event("") | {"context": {"cdata": [{}, None, {"type": "UserRole"}]}},
        audit_event("u") | {"eid": "LOG"},
    )
    out = world.run("sync", "users")
    assert all(
        f"1 skipped: {why}" in out
        for why in ("other object", "other state", "other producer", "no object id", "not audit")
    )
    assert world.all_cached() == {}


def test_a_merge_reads_both_accounts(world):
    world.user("from", status=0), world.user("to")
    world.audit(audit_event("nobody", cdata=[("FromAccountId", "from"), ("ToAccountId", "to")]))
    world.run("sync", "users")
    assert {user: fields["status"] for user, fields in world.all_cached().items()} == {"from": "0", "to": "1"}


def test_the_latest_role_wins_and_signup_counts_only_without_a_root_org(world):
    world.user("u"), world.user("rootless", rootorgid=None)
    world.run("rebuild")
    world.audit(
        from_app("u", 200, UserRole="teacher", SignupType="google"),
        from_app("u", 100, UserRole="student"),
        from_app("rootless", SignupType="self"),
        from_app("guest", UserRole="[parent", SignupType="sso"),
    )
    world.run("sync", "users")
    world.audit(from_app("u", 150, UserRole="late"), audit_event("guest"), audit_event("rootless"))
    for command in (("sync", "users"), ("rebuild",), ("check", "users")):
        world.run(*command)
        assert {user: (h.get("userlogintype"), h["usersignintype"]) for user, h in world.all_cached().items()} == {
            "u": ("teacher", "Validated"),
            "rootless": (None, "Self-Signed-In"),
            "guest": ("\\[parent", "Validated"),
        }


def test_a_deleted_user_is_scrubbed_for_good_and_only_the_source_decides(world):
    world.user("u", email="cipher"), world.user("alive"), world.user("gone")
    world.run("rebuild")
    world.users_db.hset("user:u", mapping={"theirs": "x", "userlogintype": "teacher"})
    world.change("u", status=2), world.remove("gone")
    world.audit(
        from_app("gone", UserRole="teacher"),
        *(audit_event(user, state="Delete", change="DeleteUser") for user in ("u", "alive", "gone")),
    )
    world.run("sync", "users")
    world.audit(from_app("u", UserRole="student", SignupType="google"))
    world.run("sync", "users")
    for _ in range(2):
        assert world.cached("u") == {"userid": "u", "rootorgid": "board", "status": "2"}
        assert world.cached("alive")["firstname"] == "Asha"
        assert world.cached("gone") == {}
        world.users_db.flushall()
        world.run("restore", "users")


def test_a_removal_forgets_the_role_of_the_batch_before(world, monkeypatch):
    world.user("u"), world.user("other")
    world.run("rebuild")
    world.remove("u")
    read, second_is_read = UserStore.read, threading.Event()

    def second_batch_first(store, ids, *others):
        assert "u" in ids or second_is_read.wait(30)
        fresh = read(store, ids, *others)
        second_is_read.set()
        return fresh

    monkeypatch.setattr(CassandraSource, "batch_size", 2)
    monkeypatch.setattr(UserStore, "read", second_batch_first)
    world.audit(audit_event("other"), from_app("u", UserRole="teacher"), audit_event("u"))
    world.run("sync", "users")
    world.run("restore", "users")
    assert set(world.all_cached()) == {"other"}


def test_a_late_or_replayed_role_does_not_bring_a_removed_user_back_as_a_guest(world):
    world.user("u")
    world.run("rebuild")
    world.remove("u")
    for events in ([from_app("u", UserRole="teacher"), audit_event("u")], [from_app("u", SignupType="sso")]) * 2:
        world.audit(*events)
        world.run("sync", "users")
    world.run("restore", "users")
    assert world.all_cached() == {}
    world.user("u")
    world.audit(audit_event("u", cdata=[("UserRole", "parent")]))
    world.run("sync", "users")
    assert world.cached("u")["userlogintype"] == "parent"


def test_an_emptied_table_does_not_empty_the_cache_event_by_event(world):
    ids = world.sample(150)
    world.run("rebuild")
    world.remove(*ids)
    world.audit(*map(audit_event, ids))
    assert "CASSANDRA_KEYSPACE" in world.fail("sync", "users")
    assert len(world.all_cached()) == 150
    assert "150 users removed" in world.run("sync", "users", "--confirm")


@pytest.fixture
def two_schools_with_one_name(world):
    world.put("organisation", *({"id": s, "orgname": "High School", "organisationtype": 2} for s in ("s1", "s2")))
    world.put("organisation", {"id": "board", "orgname": "Board"})
    world.put("location", {"id": "d", "name": "Old Town", "type": "district"})
    for n in range(10):
        world.user(f"u{n}", profilelocation='[{"id":"d"}]' if n < 5 else "[]")
        world.put("user_organisation", {"userid": f"u{n}", "organisationid": "s1" if n % 2 else "s2"})
    world.run("rebuild")


@pytest.mark.usefixtures("two_schools_with_one_name")
def test_a_rename_reaches_just_the_users_of_that_id(world):
    world.put("organisation", {"id": "s1", "orgname": "Model School"})
    world.put("location", {"id": "d", "name": "New Town"})
    world.audit(
        *(
            audit_event(i, kind=kind, state="x")
            for i, kind in (("s1", "Organisation"), ("board", "organisation"), ("d", "Location"))
        )
    )
    assert "8 users renamed" in world.run("sync", "users")
    cached = world.all_cached()
    assert [cached[f"u{n}"]["schoolname"] for n in range(10)] == ["High School", "Model School"] * 5
    assert [cached[f"u{n}"].get("district") for n in range(10)] == ["New Town"] * 5 + [None] * 5
    world.run("check", "users")


@pytest.mark.usefixtures("two_schools_with_one_name")
def test_a_rename_of_very_many_asks_for_a_rebuild(world, monkeypatch):
    monkeypatch.setattr(renames, "MOST_USERS", 5)
    world.put("organisation", {"id": "board", "orgname": "New Board"})
    world.audit(audit_event("board", kind="Organisation"))
    assert "run `cache-platform rebuild`" in world.run("sync", "users")
    store = world.store()
    assert store.ledger.number("rebuild_wanted") > store.tables().ticket
    world.run("rebuild")
    assert store.ledger.number("rebuild_wanted") < store.tables().ticket


@pytest.mark.usefixtures("two_schools_with_one_name")
def test_events_go_on_while_a_renames_users_are_sought_and_a_second_rename_is_not_lost(world, monkeypatch):
    searches = []

    def with_events_meanwhile(store, ids):
        searches.append(stale := renames.stale_users(store, ids))
        if len(searches) == 1:  # it found nothing to change, and only now does the name differ
            world.put("organisation", {"id": "s1", "orgname": "Model School"})
            world.user("newcomer")
            world.audit(audit_event("s1", kind="Organisation"), audit_event("newcomer"))
            eventually(lambda: world.cached("newcomer"), seconds=20)
        return stale

    monkeypatch.setattr(rename_queue, "stale_users", with_events_meanwhile)
    monkeypatch.setattr(consume, "FLUSH_SECONDS", 0)
    world.audit(audit_event("s1", kind="Organisation"))
    updater = UserUpdater(world.connections())
    counts = consume.consume(updater, consume.Follow(datetime.now(UTC) + timedelta(minutes=1), quiet_seconds=3))
    assert (searches[0], counts["users_renamed"], updater.has_work_left()) == ([], 5, False)
    assert world.cached("u1")["schoolname"] == "Model School"


@pytest.mark.usefixtures("two_schools_with_one_name")
def test_a_rename_reaches_a_user_whom_the_log_has_yet_to_get(world, monkeypatch):
    append, held_up = Table.append, threading.Event()

    def slow_append(table, rows, **marks):
        if table.name == "user_updates" and len(rows) and not held_up.is_set():
            held_up.set()
            time.sleep(2)
        append(table, rows, **marks)

    def rename_once_cached(store, ids):
        world.put("organisation", {"id": "s1", "orgname": "Model School"})
        store.source.forget()  # as its event would have made it
        return renames.stale_users(store, ids)

    monkeypatch.setattr(Table, "append", slow_append)
    monkeypatch.setattr(rename_queue, "stale_users", rename_once_cached)
    monkeypatch.setattr(consume, "FLUSH_SECONDS", 0)
    world.user("newcomer")
    world.put("user_organisation", {"userid": "newcomer", "organisationid": "s1"})
    world.audit(audit_event("newcomer"), audit_event("s1", kind="Organisation"))
    assert "6 users renamed" in world.run("sync", "users")
    assert world.cached("newcomer")["schoolname"] == "Model School"


@pytest.mark.usefixtures("two_schools_with_one_name")
def test_a_check_waits_for_a_renames_users(world, monkeypatch):
    def slow_search(store, ids):
        time.sleep(3)
        return renames.stale_users(store, ids)

    monkeypatch.setattr(rename_queue, "stale_users", slow_search)
    world.put("organisation", {"id": "s1", "orgname": "Model School"})
    world.audit(audit_event("s1", kind="Organisation"))
    with ThreadPoolExecutor(1) as beside:
        run = beside.submit(consume.consume, UserUpdater(world.connections()))
        assert drift.check(world.store()).drifted == 0
    assert run.result()["users_renamed"] == 5


@pytest.mark.usefixtures("two_schools_with_one_name")
def test_a_run_that_fails_leaves_no_search_using_its_connections(world, monkeypatch):
    ended = []

    def slow_search(store, ids):
        world.expire_leases()
        time.sleep(2)
        ended.append(ids)

    monkeypatch.setattr(rename_queue, "stale_users", slow_search)
    monkeypatch.setattr(consume, "FLUSH_SECONDS", 0)
    world.audit(audit_event("s1", kind="Organisation"))
    updater = UserUpdater(world.connections())
    with pytest.raises(SupersededError):
        consume.consume(updater, consume.Follow(datetime.now(UTC) + timedelta(minutes=1)))
    assert (ended, updater.has_work_left()) == ([["s1"]], True)


def test_a_rename_during_the_first_rebuild_reaches_a_school_that_is_a_location(world):
    world.put("location", {"id": "hut", "name": "Old", "type": "school"})
    world.put("user_organisation", {"userid": "u", "organisationid": "not a school"})
    world.user("u", profilelocation='[{"id":"hut"}]')
    store = world.store()
    staged = rebuild.stage(store, *rebuild.plan(store))
    world.put("location", {"id": "hut", "name": "New"})
    world.audit(audit_event("hut", kind="Location"))
    world.run("sync", "users")
    rebuild.publish(store, staged)
    store.restore()
    world.run("sync", "users")
    assert world.cached("u")["schoolname"] == "New"

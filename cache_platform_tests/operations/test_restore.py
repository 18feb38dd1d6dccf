import shutil

import pytest
from kafka import TopicPartition

from cache_platform.content.store import EntryStore
from cache_platform.content.updater import ContentUpdater
from cache_platform.operations import caches
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform.users import rebuild
from cache_platform.users.cache import UserCache
from cache_platform.users.store import UserStore
from cache_platform_tests.messages import messages
from cache_platform_tests.world import from_app, once_before


def everything(world):
    return world.all_cached(), world.entries(), world.entries(world.dialcode_db)


def lost(world):
    return [name for name in caches.CACHES if caches.store_of(world.connections(), name).needs_restore()]


def live_a_little(world, name):
    world.change("u", firstname=name)
    world.audit(
        audit_event("u", cdata=[("UserRole", name)]),
        audit_event(f"guest {name}", producer="app", cdata=[("SignupType", "sso")]),
    )
    world.graph(graph_event("do_1", {"name": name}), graph_event("q1", {"status": name}, kind="DialCode"))
    world.run("sync")


def test_a_flush_is_noticed_and_everything_comes_back_with_no_source_or_topic(world):
    world.user("u")
    world.run("rebuild")
    live_a_little(world, "first")
    before = everything(world)
    assert lost(world) == []
    world.topics.admin.delete_records(
        {TopicPartition(topic, 0): 2 for topic in (world.topics.audit, world.topics.graph)}
    )
    world.users_db.flushall()
    assert lost(world) == ["users", "content", "dialcodes"]
    world.set(cassandra_hosts=None)
    world.run("restore")
    assert everything(world) == before
    assert lost(world) == []
    assert "nothing new" in world.run("sync", "content")


def test_an_old_snapshot_is_noticed_and_restored_before_more_is_consumed(world):
    world.user("u")
    world.run("rebuild")
    live_a_little(world, "first")
    for db, spare in ((world.users_db, 1), (world.content_db, 2), (world.dialcode_db, 3)):
        for key in db.keys("*"):
            db.copy(key, key, destination_db=spare)
    live_a_little(world, "second")
    before = everything(world)
    for db, spare in ((12, 1), (5, 2), (6, 3)):
        world.users_db.swapdb(db, spare)
    assert world.cached("u")["firstname"] == "first"
    world.run("sync")
    assert everything(world) == before
    world.audit(audit_event("u", producer="app", cdata=[("UserRole", "late")], ets=1))
    world.run("sync", "users")
    assert world.cached("u")["userlogintype"] == "second"


def test_rows_that_are_logged_late_from_before_a_loss_do_not_undo_what_came_after(world):
    world.graph(graph_event("do_1", {"name": "first"}))
    world.run("sync", "content")
    stalled = ContentUpdater(world.connections())
    for n in range(10):
        stalled.write(stalled.prepare(messages(graph_event("do_1", {"name": str(n)}))), {})
    world.content_db.flushall()
    world.graph(graph_event("do_1", operation="DELETE"))
    world.run("sync", "content")
    stalled.flush()
    world.run("restore", "content")
    assert world.entries() == {}


def test_a_rollback_under_a_writer_with_no_lease_is_noticed_though_the_tables_cannot_tell(world, monkeypatch):
    world.user("u")
    world.run("rebuild")
    world.users_db.hincrby("cache-platform:state", "ticket", 5)
    once_before(monkeypatch, UserStore, "read", lambda: world.users_db.hincrby("cache-platform:state", "ticket", -2))
    assert "Redis lost its data" in world.fail("rebuild", "--id", "u")
    assert lost(world) == ["users"]


@pytest.mark.parametrize("noticed", [False, True], ids=["unnoticed", "another run noticed first"])
def test_a_flush_just_before_a_loads_first_write_fails_it(world, monkeypatch, noticed):
    world.graph(graph_event("do_1", {"name": "Event"}))
    world.run("sync", "content")
    (world.folder / "export").write_text('{"identifier": "do_1", "board": "CBSE"}')

    def flush():
        world.content_db.flushall()
        if noticed:
            EntryStore(world.connections(), "content").ledger.catch_up(ticket=5, batch=0)

    once_before(monkeypatch, EntryStore, "merge", flush)
    assert "Redis lost its data" in world.fail("load", "content", "export")
    world.run("load", "content", "export")
    assert {"name": "Event", "board": "CBSE"}.items() <= world.entries()["do_1"].items()


@pytest.mark.parametrize("in_mid_run", [False, True])
def test_evicted_stamps_are_restored_before_an_event_is_merged(world, monkeypatch, in_mid_run):
    def evict():
        world.content_db.delete("cache-platform:stamps", "evicted")
        assert lost(world) == ["content"]

    world.graph(graph_event("evicted", {"name": "Kept"}, ets=10), graph_event("do_2", {"name": "New"}, ets=10))
    world.run("sync", "content")
    world.graph(graph_event("evicted", {"status": "Live"}, ets=20), graph_event("do_2", {"name": "Late"}, ets=5))
    if in_mid_run:
        once_before(monkeypatch, EntryStore, "merge", evict)
        assert "Redis lost its data" in world.fail("sync", "content")
    else:
        evict()
    world.run("sync", "content")
    assert {key: entry["name"] for key, entry in world.entries().items()} == {"evicted": "Kept", "do_2": "New"}


def test_a_fill_does_not_bring_back_the_role_of_a_user_who_is_removed_meanwhile(world, monkeypatch):
    world.user("stays"), world.user("gone")
    world.audit(from_app("gone", 5, UserRole="teacher"))
    world.run("rebuild"), world.run("sync", "users")
    world.remove("gone")
    monkeypatch.setattr("cache_platform.users.store.ahead", lambda work, items, threads: map(work, items))
    once_before(monkeypatch, UserCache, "fill", lambda: world.store().refresh(["gone"], most_removals=1))
    world.run("restore", "users")
    assert set(world.all_cached()) == {"stays"}


def test_a_role_that_comes_during_the_rebuild_that_removes_its_user_is_forgotten(world):
    world.user("stays"), world.user("gone")
    world.run("rebuild")
    world.remove("gone")
    store = world.store()
    staged = rebuild.stage(store, *rebuild.plan(store))
    world.audit(from_app("gone", 5, UserRole="teacher"))
    world.run("sync", "users")
    rebuild.publish(store, staged)
    store.restore()
    assert set(world.all_cached()) == {"stays"}
    assert store.tables().app_values().collect().is_empty()


def test_a_new_data_directory_learns_when_each_role_was_chosen(world):
    world.user("u")
    world.audit(from_app("u", 100, UserRole="teacher"))
    world.run("sync", "users")
    shutil.rmtree(world.data_dir)
    world.audit(from_app("u", 50, UserRole="student"))
    world.run("sync", "users"), world.run("rebuild")
    assert world.cached("u")["userlogintype"] == world.table()["u"]["userlogintype"] == "teacher"


def test_repair_gives_an_older_data_directory_the_roles_and_guests_that_it_has_missed(world):
    world.user("u")
    world.audit(from_app("u", 50, UserRole="student"))
    world.run("rebuild"), world.run("sync", "users")
    shutil.copytree(world.data_dir, world.folder / "backup")
    world.audit(from_app("u", 100, UserRole="teacher"), from_app("guest", 100, UserRole="[parent"))
    world.run("sync", "users")
    world.set(data_dir=world.folder / "backup", kafka_servers=None)
    world.run("rebuild"), world.run("check", "users", "--repair")
    world.users_db.flushall()
    world.run("restore", "users")
    assert {user: h["userlogintype"] for user, h in world.all_cached().items()} == {
        "u": "teacher",
        "guest": "\\[parent",
    }


def test_one_deployments_tables_never_reach_anothers_cache_but_do_reach_an_empty_redis(world):
    world.user("u")
    world.run("rebuild")
    world.users_db.hset("user:theirs", "firstname", "Production")
    world.users_db.move("user:theirs", 1)
    for db, command in ((1, world.fail), (2, world.run)):
        world.set(user_redis_url=f"redis://127.0.0.1:{world.sandbox.ports['redis']}/{db}")
        said = command("restore", "users")
        assert ("its own CACHE_PLATFORM_DATA_DIR" if db == 1 else "restored 1 entries") in said


@pytest.mark.parametrize("first_directory", ["found again", "lost"])
def test_moving_into_a_second_data_directory_neither_loses_nor_blesses_an_overwritten_entry(world, first_directory):
    world.graph(graph_event("a", {"name": "ours"}))
    world.run("sync", "content")
    world.content_db.set("a", '{"name":"theirs"}')
    world.set(data_dir=world.folder / "second")
    assert "filled from another data directory" in world.attempt("doctor").out
    world.run("sync", "content")
    world.set(data_dir=world.data_dir) if first_directory == "found again" else world.content_db.flushdb()
    world.run("check", "content", "--repair")
    assert world.entries()["a"]["name"] == {"found again": "ours", "lost": "theirs"}[first_directory]

from kafka import TopicPartition

from cache_platform.content.updater import ContentUpdater
from cache_platform.operations import caches
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform_tests.messages import messages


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


def test_one_deployments_tables_never_reach_anothers_cache_but_do_reach_an_empty_redis(world):
    world.user("u")
    world.run("rebuild")
    world.users_db.hset("user:theirs", "firstname", "Production")
    world.users_db.move("user:theirs", 1)
    for db, command in ((1, world.fail), (2, world.run)):
        world.set(user_redis_url=f"redis://127.0.0.1:{world.sandbox.ports['redis']}/{db}")
        said = command("restore", "users")
        assert ("its own CACHE_PLATFORM_DATA_DIR" if db == 1 else "restored 1 entries") in said

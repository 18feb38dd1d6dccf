"""The cache's two shortcuts: leaving a right hash alone, and writing directly where nothing exists."""

import pytest

from cache_platform.stores.redis import Connection
from cache_platform.users import cache
from cache_platform.users.cache import BelowFloorError


def written_by(world, *command):
    """The users whose hash a command replaced, which takes away a key's expiry."""
    for key in (keys := world.users_db.keys("user:*")):
        world.users_db.expire(key, 3600)
    world.run(*command)
    return {key.removeprefix("user:") for key in keys if world.users_db.ttl(key) == -1}


@pytest.mark.parametrize("command", [("rebuild",), ("restore", "users")])
def test_only_the_hashes_that_differ_are_written(world, command):
    ids = world.sample(120)
    world.run("rebuild")
    right, (changed, shorter, longer, retyped, lost) = world.all_cached(), ids[:5]
    world.users_db.hset(f"user:{changed}", "firstname", "Wrong")
    world.users_db.hdel(f"user:{shorter}", "state")
    world.users_db.hset(f"user:{longer}", "framework_old", "[]")
    world.users_db.set(f"user:{retyped}", "a string")
    world.users_db.delete(f"user:{lost}")
    assert written_by(world, *command) == {changed, shorter, longer, retyped}
    assert world.all_cached() == right


@pytest.mark.parametrize("name", ["x" * 511, "x" * 512, "अ" * 200], ids=["511 bytes", "512 bytes", "600 bytes"])
def test_a_long_value_is_written_whole_and_then_left_alone(world, name):
    world.user("long", lastname=name), world.user("short", lastname="Rao"), world.user("none")
    world.run("rebuild")
    assert [world.cached(user).get("lastname") for user in ("long", "short", "none")] == [name, "Rao", None]
    assert written_by(world, "rebuild") == set()


def test_a_new_key_of_the_framework_reaches_a_hash_that_is_otherwise_right(world):
    world.user("u")
    world.run("rebuild")
    world.change("u", framework={"foodcrops": ["Rice"]})
    world.run("rebuild")
    assert world.cached("u")["framework_foodcrops"] == '["Rice"]'


def test_a_restore_gives_a_right_hash_its_ticket(world):
    world.user("u", firstname="First")
    world.run("rebuild")
    store = world.store()
    world.change("u", firstname="Second")
    slow = store.read(["u"], store.cache.users)
    world.change("u", firstname="First")
    world.run("rebuild", "--id", "u")
    world.users_db.delete("cache-platform:touched")
    store.restore()
    store.write(slow, lambda _: ())
    assert world.cached("u")["firstname"] == "First"


def test_a_table_from_before_the_last_rebuild_is_refused_even_where_it_is_right(world):
    world.user("u")
    world.run("rebuild")
    store = world.store()
    older = store.tables().updates().collect()
    world.run("rebuild")
    with pytest.raises(BelowFloorError):
        store.cache.fill(older)


@pytest.fixture
def lost_users(world, monkeypatch):
    """Five users whom the cache has lost, in the order that a restore writes them, two to a transaction."""
    monkeypatch.setattr(cache, "USERS_PER_WRITE", 2)
    for user in "abcde":
        world.user(user, firstname="Old", lastname="Rao")
    world.run("rebuild")
    world.users_db.delete(*world.users_db.keys("user:*"))
    return list(world.table())


@pytest.mark.parametrize("looks", [1, 2, 3])
def test_a_write_that_lands_just_after_a_look_at_an_empty_cache_stands(world, lost_users, monkeypatch, looks):
    changed, send, seen = lost_users[2 * looks - 2], Connection.send, []
    world.change(changed, firstname="New", lastname="")

    def overtaken(connection, packed, replies):
        answers = send(connection, packed, replies)
        seen.append(b"\nWATCH" in packed)
        if sum(seen) == looks:
            monkeypatch.setattr(Connection, "send", send)
            world.store().refresh([changed])
        return answers

    monkeypatch.setattr(Connection, "send", overtaken)
    world.store().restore()
    names = {user: (fields["firstname"], fields.get("lastname")) for user, fields in world.all_cached().items()}
    assert names == dict.fromkeys(lost_users, ("Old", "Rao")) | {changed: ("New", None)}


def test_a_stale_hash_among_lost_ones_is_replaced_whole(world, lost_users):
    world.users_db.hset(f"user:{lost_users[3]}", "state", "Stale")
    world.store().restore()
    held = {user: (fields["firstname"], fields.get("state")) for user, fields in world.all_cached().items()}
    assert held == dict.fromkeys(lost_users, ("Old", None))

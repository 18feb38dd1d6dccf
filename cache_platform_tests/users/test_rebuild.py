import stat
import time

import polars as pl
import pytest

from cache_platform.defs.users import Confirmation, publish
from cache_platform.errors import PlatformError
from cache_platform.stores import cassandra
from cache_platform.users import cassandra_source, rebuild
from cache_platform_tests.world import eventually


@pytest.mark.parametrize("release", ["3.7", "3.8", "3.8-partial", "7"])
def test_every_release_gives_the_same_user(world, release):
    world.release(release)
    world.set(custodian_org_id=None)
    world.put("system_settings", {"id": "custodianRootOrgId", "value": "board"})
    world.put("location", {"id": "ka", "name": "Karnataka", "type": "state"})
    world.put(
        "organisation", {"id": "s", "orgname": "School", "externalid": "01", "orgtype": "school", "organisationtype": 2}
    )
    world.put("user_organisation", {"userid": "u", "organisationid": "s"})
    older = {"usertype": "teacher", "locationids": ["ka"]} if release == "3.7" else {}
    world.user(
        "u", profilelocation='[{"id":"ka"}]', profileusertype='{"type":"teacher"}', language=["Kannada"], **older
    )
    world.change("u", framework={"gradeLevel": ["Class 1"]}, email="a\nb", password="secret")
    world.run("rebuild")
    assert world.cached("u") == {
        "userid": "u",
        "firstname": "Asha",
        "email": "a\nb",
        "rootorgid": "board",
        "status": "1",
        "state": "Karnataka",
        "schoolname": "School",
        "schooludisecode": "01",
        "usertype": "teacher",
        "profileusertypes": '[{"type":"teacher"}]',
        "grade": '["Class 1"]',
        "framework_gradeLevel": '["Class 1"]',
        "usersignintype": "Self-Signed-In",
    } | ({} if release == "7" else {"language": '["Kannada"]'})


def test_tiny_pages_and_many_shards_lose_nobody(world, monkeypatch):
    ids = world.sample(400)
    world.run("rebuild")
    whole = world.all_cached()
    world.users_db.flushall()
    monkeypatch.setattr(cassandra, "PAGE_ROWS", 7)
    monkeypatch.setattr(cassandra_source, "PIECE_ROWS", 20)
    world.set(rebuild_shards=3)
    world.run("rebuild")
    assert world.all_cached() == whole
    assert set(whole) == set(ids)


def test_the_table_is_plain_delta_in_an_owner_only_folder(world):
    world.data_dir.mkdir(mode=0o755)
    world.user("u", lastname="Rao")
    world.run("rebuild")
    assert pl.read_delta(str(world.data_dir / "user_metadata")).filter(username="Asha Rao")["userid"].to_list() == ["u"]
    assert stat.S_IMODE(world.data_dir.stat().st_mode) == 0o700


def test_rebuild_moves_into_a_lived_in_cache(world):
    old = {"lastname": "Gone", "externalid": "x", "framework_old": "[]", "userlogintype": "teacher", "theirs": "stays"}
    for user in ("u", "deleted"):
        world.users_db.hset(f"user:{user}", mapping=old)
    world.users_db.hset("user:guest", mapping={"usersignintype": "Validated"})
    world.users_db.hset("user:rootless", mapping={"userid": "rootless", "usersignintype": "Self-Signed-In"})
    world.users_db.hset("user:stranger", mapping={"firstname": "Unknown"})
    world.users_db.set("user:typo", "a string")
    world.user("u"), world.user("deleted", status=2), world.user("rootless", rootorgid=None), world.user("typo")
    world.run("rebuild")
    profile = {"firstname": "Asha", "rootorgid": "board", "status": "1", "usersignintype": "Validated"}
    assert world.all_cached() == {
        "u": profile | {"userid": "u", "userlogintype": "teacher", "theirs": "stays"},
        "deleted": {"userid": "deleted", "rootorgid": "board", "status": "2"},
        "guest": {"usersignintype": "Validated"},
        "rootless": {"userid": "rootless", "firstname": "Asha", "status": "1", "usersignintype": "Self-Signed-In"},
        "stranger": {"firstname": "Unknown"},
        "typo": profile | {"userid": "typo"},
    }
    assert world.table()["u"]["userlogintype"] == "teacher"
    assert not world.users_db.keys("cache-platform:stage:*")


def test_a_known_user_whose_row_is_gone_is_removed(world):
    for user in "abc":
        world.user(user)
    world.users_db.hset("user:a", "userlogintype", "student")
    world.run("rebuild")
    world.remove("a")
    assert "1 removed" in world.run("rebuild")
    assert set(world.all_cached()) == set(world.table()) == {"b", "c"}


@pytest.mark.parametrize("mishap", ["a rebuild stops before the cache", "Redis goes back"])
def test_a_removal_that_the_cache_has_missed_is_not_forgotten_by_the_next_rebuild(world, mishap):
    world.user("gone"), world.user("u"), world.user("v")
    world.run("rebuild")
    snapshot = {key: world.users_db.hgetall(key) for key in ("user:gone", "cache-platform:state")}
    world.remove("gone")
    if mishap == "Redis goes back":
        world.run("rebuild", "--id", "gone")
        for key, fields in snapshot.items():
            world.users_db.hset(key, mapping=fields)
    else:
        store = world.store()
        rebuild.publish(store, rebuild.stage(store, *rebuild.plan(store)))
    assert world.cached("gone")
    world.run("rebuild")
    assert set(world.all_cached()) == {"u", "v"}


def test_a_user_whom_the_scan_misses_is_asked_for_and_kept(world, monkeypatch):
    world.user("a"), world.user("b")
    world.run("rebuild")
    pages = cassandra.TableReader._pages
    skipping = lambda *given: (page.filter(pl.nth(0) != b"a") for page in pages(*given))  # noqa: E731
    monkeypatch.setattr(cassandra.TableReader, "_pages", skipping)
    world.run("rebuild")
    assert set(world.all_cached()) == set(world.table()) == {"a", "b"}


def test_rebuild_keeps_a_newer_update(world):
    world.user("u", firstname="Old")
    store = world.store()
    (shard,) = rebuild.plan(store)
    staged = rebuild.stage(store, shard)
    world.change("u", firstname="New")
    world.run("rebuild", "--id", "u")
    rebuild.publish(store, staged)
    store.restore()
    assert world.cached("u")["firstname"] == world.table()["u"]["firstname"] == "New"


def test_a_read_from_before_a_rebuild_is_made_again(world):
    world.user("u", firstname="Old")
    store = world.store()
    store.make_ready()
    slow = store.read(["u"], store.cache.users)
    world.change("u", firstname="New")
    world.run("rebuild")
    store.write(slow, lambda _: ())
    assert world.cached("u")["firstname"] == "New"


def test_one_rebuild_runs_at_a_time(world):
    world.user("u")
    store = world.store()
    (shard,) = rebuild.plan(store)
    with rebuild.Lease(store.cache.redis, "rebuild", shard.lease).kept():
        assert "Another rebuild is running" in world.fail("rebuild")


def test_ids_come_from_options_and_files(world):
    for user in "abcd":
        world.user(user)
    (world.folder / "ids.csv").write_text("Learners\n\nName;User ID\nx;b\n;\ny; c\n")
    assert "3 written, 1 not found" in world.run("rebuild", "--id", "a", "--id", "nobody", "--ids", "ids.csv")
    assert set(world.all_cached()) == set(world.table()) == {"a", "b", "c"}


def test_an_emptied_or_shrunken_table_needs_confirming(world):
    assert "The source has no users" in world.fail("rebuild")
    ids = world.sample(60)
    world.run("rebuild")
    before = world.all_cached()
    world.remove(*ids[:40])
    assert "has 20 users, and the last table had 60" in world.fail("rebuild")
    assert world.all_cached() == before
    assert len(world.table()) == 60
    world.run("rebuild", "--confirm")
    assert set(world.all_cached()) == set(ids[40:])


def test_losing_values_needs_confirming_even_with_no_earlier_table(world):
    world.sample(300)
    world.run("rebuild")
    before = world.all_cached()
    world.set(data_dir=world.folder / "new")
    world.database.session.execute(f"TRUNCATE {world.keyspace}.location")
    error = world.fail("rebuild")
    assert "of the 300 cached users would lose a value" in error
    assert "state" in error
    assert world.all_cached() == before
    assert not list((world.folder / "new" / "user_metadata").glob("*.parquet"))
    assert "few_users_have_unresolved_locations" in world.run("rebuild", "--confirm")


def test_malformed_rows_are_reported_by_id_and_column(world):
    world.user("u", profilelocation="[{", lastname="Kept")
    out = world.run("rebuild")
    assert "few_users_have_malformed_json: 1 of 1 users" in out
    assert any(line.split() == ["u", "profilelocation"] for line in out.splitlines())
    assert world.cached("u")["lastname"] == "Kept"


@pytest.mark.parametrize("fault", ["doubled", "lost file", "lost span"])
def test_an_incomplete_table_is_not_published(world, monkeypatch, fault):
    world.user("u")
    stage, users_from = rebuild.stage, rebuild.rules.users_from

    def damaged(store, shard):
        staged = stage(store, shard)
        staged.spans.pop() if fault == "lost span" else store.tables().base.discard(staged.files)
        return staged

    if fault == "doubled":
        monkeypatch.setattr(rebuild.rules, "users_from", lambda *given: pl.concat([users_from(*given)] * 2))
    else:
        monkeypatch.setattr(rebuild, "stage", damaged)
    assert "Nothing was published" in world.fail("rebuild", "--confirm")
    assert world.all_cached() == world.table() == {}


def test_the_completeness_check_fails_when_a_user_is_missing(world, monkeypatch):
    world.user("a"), world.user("b")
    write = rebuild.UserStore.restore
    monkeypatch.setattr(rebuild.UserStore, "restore", lambda store: (write(store), world.users_db.delete("user:a"))[0])
    assert "has_every_table_entry: 1 of 2 entries are missing" in world.fail("rebuild")


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("cassandra_hosts", "127.0.0.1:1", "CASSANDRA_HOSTS"),
        ("cassandra_hosts", "127.0.0.1:port", "CASSANDRA_HOSTS"),
        ("cassandra_hosts", None, "CASSANDRA_HOSTS is not set"),
        ("cassandra_keyspace", 'no"such', "CASSANDRA_KEYSPACE"),
        ("cassandra_keyspace", "system_auth", "has no table user"),
        ("user_redis_url", "redis://127.0.0.1:1", "USER_REDIS_URL"),
        ("user_redis_url", "localhost:6379", "USER_REDIS_URL"),
        ("user_redis_url", "redis://nobody:hunter2@127.0.0.1:{redis}/12", "password in CACHE_PLATFORM_USER_REDIS_URL"),
        ("custodian_org_id", None, "CUSTODIAN_ORG_ID"),
        ("user_source", "oracle", "USER_SOURCE"),
        ("data_dir", "/dev/null/data", "DATA_DIR"),
    ],
)
def test_a_wrong_setting_gives_one_line_that_names_it(world, setting, value, named):
    world.set(**{setting: value and value.format(**world.sandbox.ports)})
    error = world.fail("rebuild")
    assert named in error
    assert "hunter2" not in error


@pytest.mark.slow
def test_a_killed_rebuild_leaves_the_table_and_every_hash_whole(world):
    ids = world.sample(3000)
    world.run("rebuild")
    before = world.all_cached()
    world.put("user", *({"id": user, "firstname": "New", "lastname": "Name"} for user in ids))
    after = {
        user: h | {"firstname": "New", "lastname": "Name"} if "firstname" in h else h for user, h in before.items()
    }
    for lease, delay in (("rebuild", 0.1), ("fill", 0.06)):
        process = world.start("rebuild")
        eventually(lambda: world.users_db.exists(f"cache-platform:lease:{lease}") or process.poll() is not None)  # noqa: B023
        time.sleep(delay)
        process.kill(), process.wait()
        now = world.all_cached()
        assert all(now[user] in (before[user], after[user]) for user in ids)
        assert len(world.table()) == 3000
        world.expire_leases()
    world.run("rebuild")
    assert world.all_cached() == after


def test_a_rebuild_keeps_to_the_lookups_that_it_planned_on(world):
    world.put("organisation", {"id": "board", "orgname": "The board"})
    world.user("u")
    store = world.store()
    (shard,) = rebuild.plan(store)
    store.tables().organisations.replace([])  # as a second rebuild would from an empty keyspace, before it is refused
    rebuild.publish(store, rebuild.stage(store, shard))
    assert world.table()["u"]["orgname"] == "The board"


@pytest.mark.parametrize("died", [False, True], ids=["published", "died between two commits"])
def test_running_the_last_step_again_deletes_no_file_of_a_table(world, died):
    for user in "uvw":
        world.user(user)
    world.run("rebuild")
    world.remove("v", "w")  # enough to need `confirm`
    staged = rebuild.stage(store := world.store(), *rebuild.plan(store))
    if died:
        store.tables().log.commit(staged.gone_files)
    else:
        rebuild.publish(store, staged)
    for said in ("confirm", "Run all the steps again") if died else ("published already",):
        with pytest.raises(PlatformError, match=said):
            list(publish.compute_fn.decorated_fn(Confirmation(), world.connections(), [staged]))
    assert set(world.table()) == {"u"}

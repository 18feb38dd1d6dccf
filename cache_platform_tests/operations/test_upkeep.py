import json
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from deltalake import DeltaTable

from cache_platform.errors import OutageError
from cache_platform.operations.upkeep import all_tables, upkeep
from cache_platform.sandbox.sample_events import audit_event
from cache_platform.stores.delta import Table
from cache_platform.users import rebuild
from cache_platform.users.fields import USER


def decoded(folder):
    """All that the files in a folder say."""
    texts = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        texts.append(path.read_bytes().decode(errors="replace"))
        if path.suffix == ".parquet":
            texts.append(str(pl.read_parquet(path).rows()))
    return "\n".join(texts)


@pytest.mark.parametrize("how", ["status", "row"])
def test_a_deleted_user_leaves_every_file_within_the_stated_days(world, how):
    world.user("u", firstname="Aaasecret", email="zzzsecret@example.org"), world.user("other", firstname="Stays")
    world.run("rebuild"), world.run("rebuild")
    world.audit(audit_event("u"), json.dumps({"note": "Aaasecret"}).encode())
    world.run("sync", "users")
    store = world.store()
    killed = rebuild.stage(store, rebuild.plan(store)[0])  # its files are never committed
    world.expire_leases()
    slow = rebuild.stage(store, rebuild.plan(store)[0])
    (world.data_dir / "reports").mkdir()
    (world.data_dir / "reports" / "old.csv").write_text("Aaasecret")

    world.change("u", status=2) if how == "status" else world.remove("u")
    world.audit(audit_event("u"))
    world.run("sync", "users")
    rebuild.publish(store, slow)  # it read the user before the deletion
    store.restore()
    assert "firstname" not in world.cached("u")
    assert (store.tables().base.folder / killed.files[0].name).exists()
    assert "secret" not in decoded(world.data_dir / "user_metadata" / "_delta_log")

    assert upkeep(world.connections(), datetime.now(UTC))["users_erased"] == 1
    assert "Aaasecret" in decoded(world.data_dir)
    time.sleep(1)
    upkeep(world.connections(), datetime.now(UTC) + timedelta(days=6, minutes=1))
    assert "secret" not in decoded(world.data_dir)
    world.users_db.flushall()
    world.run("restore", "users")
    assert {user: fields.get("firstname") for user, fields in world.all_cached().items()} == {"other": "Stays"} | (
        {"u": None} if how == "status" else {}
    )


def test_upkeep_keeps_what_is_still_needed(world):
    world.user("u")
    world.run("rebuild")
    world.change("u", firstname="Newer")
    world.audit(audit_event("u", cdata=[("UserRole", "teacher")]), b"bad")
    world.run("sync", "users")
    before = world.table()
    world.run("upkeep")
    assert world.table() == before
    assert "1 dead letters" in world.run("dead-letters", "list")
    assert "nothing new" in world.run("sync", "users")


def test_a_newer_format_is_refused(world):
    world.user("u")
    world.run("rebuild")
    world.users_db.hset("cache-platform:state", "format", 2)
    assert "newer cache-platform" in world.fail("rebuild")
    world.users_db.flushall()
    DeltaTable(world.data_dir / "user_metadata").alter.set_table_properties(
        {"cachePlatform.format": "2"}, raise_if_not_exists=False
    )
    assert "Table user_metadata was written by a newer" in world.fail("restore", "users")


def test_a_table_from_before_a_field_was_added_still_opens(world):
    older = Table(
        world.connections().root, "user_metadata", {name: dtype for name, dtype in USER.items() if name != "cluster"}
    )
    world.user("u")
    older.replace([world.store().source.read(["u"], None).users.with_columns(ticket=1)], ticket=1)
    assert world.table()["u"]["cluster"] is None
    world.run("rebuild")
    assert "cluster" in pl.read_delta(str(older.folder)).columns


@pytest.mark.parametrize("beside", ["a rebuild", "content_metadata", "locations"])
def test_nothing_else_holds_up_erasure(world, beside):
    world.user("u", firstname="Aaasecret"), world.user("other")
    world.run("rebuild")
    world.change("u", status=2)
    store = world.store()
    store.refresh(["u"])
    if beside == "a rebuild":
        staged = rebuild.stage(store, rebuild.plan(store)[0])
        assert "1 users erased" in world.run("upkeep")
    else:
        (log := world.data_dir / beside / "_delta_log").mkdir(parents=True, exist_ok=True)
        (log / f"{0:020}.json").write_text('{"add":')
        assert f"table {beside}" in world.fail("upkeep")
    assert "Aaasecret" not in store.tables().base.scan().collect()["firstname"]
    if beside == "a rebuild":
        world.expire_leases(), world.run("upkeep")  # as when its next step waits long in a queue
        rebuild.publish(store, staged)
        assert store.tables().base.rows == 2


def test_a_damaged_table_holds_up_the_upkeep_of_no_other(world):
    root = world.connections().root
    for table in all_tables(root):
        table.stage(pl.DataFrame(schema=table.schema))  # as a killed run leaves it
    for name in ("user_metadata", "content_updates"):
        (log := world.data_dir / name / "_delta_log").mkdir()
        (log / f"{0:020}.json").write_text('{"add":')
    with pytest.raises(OutageError, match="table user_metadata"):
        upkeep(world.connections(), datetime.now(UTC) + timedelta(days=7))
    assert {file.parent.name for file in world.data_dir.rglob("*.parquet")} == {"user_metadata", "content_updates"}


def test_a_rebuild_is_not_published_while_erasure_rewrites_the_table(world):
    world.user("u")
    store = world.store()
    staged = rebuild.stage(store, rebuild.plan(store)[0])
    with ThreadPoolExecutor(1) as beside, store.ledger.rewriting().awaited():
        assert not wait([beside.submit(rebuild.publish, store, staged)], timeout=0.5).done
    assert store.tables().base.rows == 1


def test_a_mistyped_data_directory_is_not_taken_for_a_tidy_one(world):
    world.data_dir.mkdir()
    (world.data_dir / "metrics.prom").touch()
    for command in (["dead-letters", "replay"], ["upkeep"], ["dead-letters", "list"]):
        assert "Check CACHE_PLATFORM_DATA_DIR" in world.fail(*command)

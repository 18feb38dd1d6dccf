"""Two Celery workers with no common disk, Postgres for Dagster, and the data directory on S3, as in deploy/."""

import io
import os
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import fsspec
import polars as pl
import psutil
import pytest
import pyzipper
import yaml
from tenacity import Retrying, stop_after_delay, wait_fixed

from cache_platform.defs.history import prune_runs
from cache_platform.reports import pieces
from cache_platform.sandbox.demo import stop_family
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform.sandbox.sample_users import encrypt
from cache_platform.sandbox.servers import LOGIN, PASSWORD
from cache_platform_tests.world import eventually

pytestmark = pytest.mark.slow
DEPLOY, BIN = Path(__file__).parents[2] / "deploy", Path(sys.executable).parent
DEFINITIONS = ["-m", "cache_platform.definitions"]


@pytest.fixture
def world(world, monkeypatch):
    world.sandbox.up(["s3", "postgres"])
    ports, bucket = world.sandbox.ports, f"test-{uuid.uuid4().hex[:8]}"
    endpoint = f"http://127.0.0.1:{ports['s3']}"
    aws = {"ENDPOINT_URL": endpoint, "ALLOW_HTTP": "true", "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    for name, value in (aws | {"ACCESS_KEY_ID": LOGIN, "SECRET_ACCESS_KEY": PASSWORD}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    Retrying(stop=stop_after_delay(40), wait=wait_fixed(1), reraise=True)(fsspec.filesystem("s3").mkdir, bucket)
    monkeypatch.setenv("DAGSTER_POSTGRES_URL", f"postgresql+psycopg2://postgres@127.0.0.1:{ports['postgres']}/postgres")
    world.set(data_dir=f"s3://{bucket}/data")
    return world


@pytest.fixture
def machine(world):
    """Starts a command in a folder of its own, which is all the disk that it has."""
    started = []
    config = yaml.safe_load((DEPLOY / "dagster.yaml").read_text())
    config["run_monitoring"] |= {"poll_interval_seconds": 2}

    def start(name, *command):
        (home := world.folder / name).mkdir(exist_ok=True)
        (home / "dagster.yaml").write_text(yaml.dump(config))
        env = os.environ | {
            "DAGSTER_HOME": str(home),
            "TMPDIR": str(home),
            "PYTHONPATH": str(DEPLOY),
            "C_FORCE_ROOT": "1",
        }
        with (home / "log").open("a") as log:
            started.append(
                psutil.Popen([BIN / command[0], *command[1:]], cwd=home, env=env, stdout=log, stderr=subprocess.STDOUT)
            )
        return started[-1]

    yield start
    for process in started:
        stop_family(process)


def test_every_command_works_on_s3(world):
    world.user("u")
    world.audit(audit_event("u", cdata=[("UserRole", "teacher")]), b"bad")
    world.graph(graph_event("do_1", {"name": "A"}))
    for command in ("doctor", "rebuild", "sync", "dead-letters replay", "upkeep", "check"):
        world.run(*command.split())
    assert "1 dead letters" in world.run("dead-letters", "list")
    world.users_db.flushall()
    assert "The whole list: s3://" in world.attempt("check", "users").out
    world.run("restore")
    assert (world.cached("u")["userlogintype"], world.entries()["do_1"]["name"]) == ("teacher", "A")
    assert not world.data_dir.exists()


def test_a_report_reaches_s3_whole_or_not_at_all(world, monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 1)
    world.with_courses()
    world.set(encryption_key="key", report_password="open sesame")
    world.put("course_batch", {"courseid": "c", "batchid": "b"})
    world.put("content_hierarchy", {"identifier": "c", "hierarchy": '{"userConsent": "Yes", "channel": "o"}'})
    for user in "uv":
        world.user(user, email=encrypt(f"{user}@example.org", "key" if user == "u" else "another"))
        enrolment = {"userid": user, "courseid": "c", "batchid": "b", "active": True, "enrolleddate": "2024-01-01"}
        world.put("user_enrolments", enrolment)
        world.put("user_consent", {"user_id": user, "consumer_id": "o", "object_id": "c", "status": "ACTIVE"})
    command, folder = ("report", "userinfo", "--all", "--org", "o"), world.connections().root / "reports"
    world.run("rebuild")
    assert "does not decrypt" in world.fail(*command)
    assert not list(folder.glob("*"))

    world.change("v", email=encrypt("v@example.org", "key"))
    world.run("rebuild"), world.run(*command)
    (file,) = folder.glob("*")
    with pyzipper.AESZipFile(io.BytesIO(file.read_bytes())) as archive:
        cells = pl.read_csv(archive.read(archive.namelist()[0], b"open sesame"))
    assert cells["Email ID"].to_list() == ["u@example.org", "v@example.org"]
    world.run(*command, "--out", elsewhere := folder.parent.parent / "elsewhere")
    assert [path.name for path in elsewhere.glob("*")] == [file.name]


def test_two_workers_share_a_rebuild_and_a_killed_one_does_not_stop_the_next(world, machine):
    ids, broker = world.sample(3000), f"redis://127.0.0.1:{world.sandbox.ports['redis']}"
    world.set(
        celery_broker_url=f"{broker}/1",
        celery_backend_url=f"{broker}/2",
        rebuild_shards=4,
        cassandra_rows_per_second=1000,
    )
    assert machine("control", "dagster", "instance", "migrate").wait() == 0
    instance = dg.DagsterInstance.from_config(str(world.folder / "control"))

    def worker(name):
        return machine(name, "celery", "-A", "celery_worker", "worker", "--concurrency", "1", "-n", name)

    workers = {name: worker(name) for name in ("one", "two")}
    machine("control", "dagster-daemon", "run", *DEFINITIONS)

    def launch(*options):
        run_id = str(uuid.uuid4())
        assert (
            machine(
                "control", "dagster", "job", "launch", *DEFINITIONS, "-j", "rebuild_users", "--run-id", run_id, *options
            ).wait()
            == 0
        )
        return run_id

    def shard_workers(run_id):
        events = (entry.dagster_event for entry in instance.all_logs(run_id, dg.DagsterEventType.ENGINE_EVENT))
        shards = (event.engine_event_data.metadata for event in events if "read_shard" in (event.step_key or ""))
        return {facts["Celery worker"].value.removeprefix("celery@") for facts in shards if "Celery worker" in facts}

    def outcome(run_id):
        eventually(lambda: instance.get_run_by_id(run_id).is_finished or time.sleep(1), 240)
        return instance.get_run_by_id(run_id).status.name

    killed = launch("--tags", '{"dagster/max_runtime": "70"}')
    eventually(lambda: "two" in shard_workers(killed) or time.sleep(0.3), 120)
    for process in [workers["two"], *workers["two"].children(recursive=True)]:
        process.kill()
    assert outcome(killed) == "FAILURE"
    assert world.all_cached() == {}

    worker("three")
    whole = launch()
    assert outcome(whole) == "SUCCESS"
    assert shard_workers(whole) == {"one", "three"}
    assert set(world.all_cached()) == set(ids)
    world.run("check", "users")

    assert prune_runs(instance, ["rebuild_users"], datetime.now(UTC) + timedelta(days=1)) == 2
    check = dg.AssetCheckKey(dg.AssetKey("user_metadata"), "is_safe_to_publish")
    assert instance.event_log_storage.get_asset_check_execution_history(check, limit=9) == []

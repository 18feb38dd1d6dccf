"""Every test that needs a server gets the real one, from a sandbox that this run starts and stops."""

import gc
import os
import warnings
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
from dagster import DagsterInstance
from hypothesis import HealthCheck, settings

from cache_platform.sandbox.control import Sandbox, free_ports
from cache_platform.sandbox.database import Database
from cache_platform.sandbox.servers import LAUNCHERS, PORT_NAMES
from cache_platform_tests.world import World

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Halves the CPU of servers that live for minutes: no optimising compiler, and no syncing of Cassandra's own tables.
BRIEF_JAVA = "-XX:TieredStopAtLevel=1 -Dcassandra.unsafesystem=true"
SHARED = ("cassandra", "kafka")


def pytest_collection_finish():
    gc.freeze()  # each command ends with a full collection, which would sift all that the tests import


def pytest_sessionfinish(session):
    """No worker knows when the others have done with the servers that they share."""
    if session.config.pluginmanager.has_plugin("dsession"):
        Sandbox(session.config._tmp_path_factory.getbasetemp() / "shared").down()


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, worker_id):
    """TEST_SANDBOX_DIR names a sandbox to use and leave running, which saves its start between runs."""
    kept, flavour = os.environ.get("TEST_SANDBOX_DIR"), os.environ.get("TEST_FLAVOUR", "newest")
    sandbox = Sandbox(Path(kept) if kept else tmp_path_factory.mktemp("sandbox"), flavour)
    borrowed = {}
    try:
        with warnings.catch_warnings(action="ignore", category=ResourceWarning), pytest.MonkeyPatch.context() as patch:
            patch.setenv("JAVA_TOOL_OPTIONS", BRIEF_JAVA, prepend=" ")
            if worker_id != "master" and not kept:
                borrowed = lend(Sandbox(tmp_path_factory.getbasetemp().parent / "shared", flavour), sandbox)
            sandbox.up()
        yield sandbox
    finally:
        if not kept:
            sandbox.down(LAUNCHERS.keys() - borrowed)


def lend(shared, own):
    """Let a worker's sandbox take the shared Java servers for its own. Redis is flushed by each test, so it is not."""
    shared.up(SHARED)
    state = shared._read()
    fresh = dict(zip(PORT_NAMES, free_ports(len(PORT_NAMES)), strict=True))
    own._write(state | {"ports": fresh | {name: state["ports"][name] for name in state["processes"]}})
    return state["processes"]


@pytest.fixture(scope="session")
def database(sandbox):
    with closing(Database(sandbox.ports["cassandra"])) as database:
        yield database


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("CACHE_PLATFORM_", "DAGSTER_HOME")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CACHE_PLATFORM_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def run_history():
    with DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture
def world(sandbox, database, run_history, monkeypatch, tmp_path):
    # Making an instance is a fifth of a small command's time, and its earlier runs matter to no command.
    monkeypatch.setattr(DagsterInstance, "ephemeral", lambda: nullcontext(run_history))
    with closing(World(sandbox, database, monkeypatch, tmp_path)) as world:
        yield world

"""Every test that needs a server gets the real one, from a sandbox that this run starts and stops."""

import os
import warnings
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
from dagster import DagsterInstance
from hypothesis import HealthCheck, settings

from cache_platform.sandbox.control import Sandbox
from cache_platform.sandbox.database import Database
from cache_platform_tests.world import World

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Halves the CPU of servers that live for minutes: no optimising compiler, and no syncing of Cassandra's own tables.
BRIEF_JAVA = "-XX:TieredStopAtLevel=1 -Dcassandra.unsafesystem=true"


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """TEST_SANDBOX_DIR names a sandbox to use and leave running, which saves its start between runs."""
    kept = os.environ.get("TEST_SANDBOX_DIR")
    sandbox = Sandbox(
        Path(kept) if kept else tmp_path_factory.mktemp("sandbox"), os.environ.get("TEST_FLAVOUR", "newest")
    )
    try:
        with warnings.catch_warnings(action="ignore", category=ResourceWarning), pytest.MonkeyPatch.context() as patch:
            patch.setenv("JAVA_TOOL_OPTIONS", BRIEF_JAVA, prepend=" ")
            sandbox.up()
        yield sandbox
    finally:
        if not kept:
            sandbox.down()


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

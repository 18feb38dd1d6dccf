import json
import re
import signal
import subprocess
import sys

import psutil
import pytest

from cache_platform.errors import PlatformError
from cache_platform.sandbox.control import Sandbox, answers
from cache_platform.sandbox.demo import start_tied
from cache_platform.sandbox.sample_users import SampleUsers
from cache_platform.settings import Settings, load_settings, unknown_variables, variable
from cache_platform_tests.world import eventually


def test_up_is_idempotent_and_down_stops_only_its_own(sandbox, tmp_path):
    mine = Sandbox(tmp_path / "mine")
    try:
        assert mine.up(["redis"]) == ["redis"]
        assert mine.up(["redis"]) == []
    finally:
        assert mine.down() == ["redis"]
    assert not answers(mine.ports["redis"])
    assert sandbox.stopped() == []


def test_a_folder_of_other_files_is_not_made_a_sandbox(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(PlatformError, match="is no sandbox"):
        Sandbox(tmp_path).up(["redis"])
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_folder_keeps_the_flavour_that_it_was_first_started_with(tmp_path):
    first, again = Sandbox(tmp_path, "secured"), Sandbox(tmp_path)
    try:
        first.up(["redis"]), first.down(), again.up(["redis"])
        assert eventually(lambda: answers(again.ports["redis_tls"]))
    finally:
        again.down()


def test_a_stranger_with_a_recorded_process_id_is_left_alone(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        (tmp_path / "state.json").write_text(json.dumps({"ports": {}, "processes": {"redis": [stranger.pid, 1.0]}}))
        assert Sandbox(tmp_path).down() == []
        assert stranger.poll() is None
        stranger.communicate(b"\n")


def test_the_sandboxs_settings_ignore_a_real_deployments(sandbox, monkeypatch):
    monkeypatch.setenv("CACHE_PLATFORM_CASSANDRA_HOSTS", "production")
    monkeypatch.setenv("CACHE_PLATFORM_CASSANDRA_USERNAME", "admin")
    settings = sandbox.settings()
    assert (settings.cassandra_hosts, settings.cassandra_username) == (
        [f"127.0.0.1:{sandbox.ports['cassandra']}"],
        None,
    )


@pytest.mark.parametrize(("value", "copied"), [("real", None), ("real", "real"), ("", ""), ("edited", "real")])
def test_a_shell_that_is_pointed_at_the_sandbox_takes_no_server_from_an_env_file(
    sandbox, monkeypatch, tmp_path, value, copied
):
    """`copied` is what Dagster put in the environment as it started."""
    harmless = "report_|erasure|user_source|time_zone|tls_ca|sasl|producers|per_second|concurrency|shards|upstream"
    names = [variable(name) for name in Settings.model_fields if not re.search(harmless, name)]
    (tmp_path / ".env").write_text("".join(f"{n}={value}\n" for n in names) + "CACHE_PLATFORM_REPORT_PASSWORD=mine")
    monkeypatch.setenv("CACHE_PLATFORM_WEBHOOK_URL", "exported earlier")
    for name, text in (sandbox.exports() | ({} if copied is None else dict.fromkeys(names, copied))).items():
        monkeypatch.setenv(name, text)
    assert load_settings() == sandbox.settings(report_password="mine")
    assert unknown_variables() == {}


def test_what_is_exported_after_the_sandboxs_settings_stands(sandbox, monkeypatch):
    monkeypatch.setenv("CACHE_PLATFORM_WEBHOOK_URL", "exported earlier")
    for name, text in (sandbox.exports() | {"CACHE_PLATFORM_ENV": "later"}).items():
        monkeypatch.setenv(name, text)
    assert load_settings() == sandbox.settings(env="later")


def test_sample_data_is_repeatable_and_of_the_stated_shape():
    sample = SampleUsers(1_000_000)
    assert (sum(sample.places.values()), sample.schools) == (15_630, 50_000)
    assert sample.user(7) == SampleUsers(1_000_000).user(7)


def test_the_demos_dagster_ends_with_it_though_it_has_no_time_to_say_so(tmp_path):
    with (tmp_path / "log").open("w") as log, start_tied(["sh", "-c", "trap '' TERM; sleep 600 & wait"], log) as tied:
        (child,) = eventually(lambda: [child for child in tied.children() if child.name() == "sleep"])
        tied.stdin.close()  # as the kernel does for a process that is killed
        assert tied.wait(60) == -signal.SIGKILL
        eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)

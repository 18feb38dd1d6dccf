import re
import sys
from pathlib import Path

import pytest

from cache_platform.errors import PlatformError
from cache_platform.sandbox.control import isolated_settings
from cache_platform.settings import Settings, load_settings
from cache_platform.stores.folders import data_dir

DOCS = Path(__file__).parent.parent / "docs"


def test_the_settings_page_lists_every_setting_and_no_other():
    listed = re.findall(
        r"`([A-Z_]+)`", " ".join(re.findall(r"^\| (`.*?) \|", (DOCS / "settings.md").read_text(), re.MULTILINE))
    )
    assert sorted(listed) == sorted([name.upper() for name in Settings.model_fields] + ["SANDBOX_DIR"])


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ({"redis_url": "redis://h:1/0"}, "redis://h:1/12"),
        ({"redis_url": "redis://h:1?db=3&x=y"}, "redis://h:1/12?x=y"),
        ({"redis_url": "redis://h", "user_redis_url": "redis://other/3"}, "redis://other/3"),
        ({"user_redis_url": "redis://other/"}, "redis://other/12"),
        ({"user_redis_url": "redis://other?db=3"}, "redis://other/3"),
    ],
)
def test_the_db_number_is_always_in_the_url(given, url):
    assert isolated_settings(**given).redis_address("user")[0] == url


@pytest.mark.parametrize(
    "url", ["redis://:/abc@h:1", "redis://me:12/abc@h", "redis://me:12#abc@h", "redis://me:1?abc@h", "redis://"]
)
def test_a_password_that_would_change_the_host_is_refused(url):
    with pytest.raises(PlatformError, match=r"REDIS_URL is not a URL like redis://host:6379, with any password URL"):
        isolated_settings(redis_url=url).redis_address("user")


def test_an_env_file_is_read_as_people_save_it(tmp_path):
    text = "\ufeff# ours\r\nexport CACHE_PLATFORM_CASSANDRA_HOSTS = 'a:1, b:2'\r\n"
    text += "cache_platform_user_source=API\r\nOTHER=1\r\nCACHE_PLATFORM_ENV=\r\n"
    (tmp_path / ".env").write_text(text, newline="")
    settings = load_settings()
    assert (settings.cassandra_hosts, settings.user_source, settings.env) == (["a:1", "b:2"], "api", None)


@pytest.mark.parametrize(
    ("name", "value"), [("TIME_ZONE", "Mars/Olympus"), ("ERASURE_DAYS", "1"), ("TLS_CA_FILE", "none.pem")]
)
def test_a_bad_value_names_its_setting(monkeypatch, name, value):
    monkeypatch.setenv(f"CACHE_PLATFORM_{name}", value)
    with pytest.raises(PlatformError, match=name):
        load_settings()


def test_s3_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(PlatformError, match="DATA_DIR is on S3, which needs the `cluster` extra"):
        data_dir(isolated_settings(data_dir="s3://bucket/folder"))

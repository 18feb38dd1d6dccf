"""Typed settings, from the environment or a `.env` file. `docs/settings.md` describes each."""

import json
import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode, urlsplit
from zoneinfo import ZoneInfo

from platformdirs import user_data_dir
from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, DotEnvSettingsSource, EnvSettingsSource, NoDecode, SettingsConfigDict

from cache_platform.errors import PlatformError

PREFIX = "CACHE_PLATFORM_"
SANDBOX_VALUES = f"{PREFIX}SANDBOX_VALUES"  # a copy of what `sandbox env` has set, as JSON
REDIS_DBS = {"user": 12, "content": 5, "dialcode": 6}


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Lower = BeforeValidator(str.lower)
Upper = BeforeValidator(str.upper)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
        hide_input_in_errors=True,
    )

    env: str | None = None
    data_dir: str = Field(default_factory=lambda: str(Path(user_data_dir("cache-platform"), "data")))
    erasure_days: int = Field(7, ge=4)

    cassandra_hosts: CommaList = []
    cassandra_keyspace: str = "sunbird"
    courses_keyspace: str = "sunbird_courses"
    cassandra_username: str | None = None
    cassandra_password: SecretStr | None = None
    cassandra_tls: bool = False
    cassandra_local_dc: str | None = None
    cassandra_consistency: Annotated[Literal["LOCAL_ONE", "ONE", "LOCAL_QUORUM", "QUORUM", "ALL"], Upper] = (
        "LOCAL_QUORUM"
    )
    cassandra_rows_per_second: int | None = Field(None, gt=0)

    redis_url: SecretStr | None = None
    user_redis_url: SecretStr | None = None
    content_redis_url: SecretStr | None = None
    dialcode_redis_url: SecretStr | None = None

    kafka_servers: CommaList = []
    graph_kafka_servers: CommaList = []
    kafka_tls: bool = False
    kafka_sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], Upper] = "PLAIN"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    upstream_user_group: str | None = None
    upstream_content_group: str | None = None
    profile_producers: CommaList = ["learner-service", "userorg-service", "learning-service"]

    tls_ca_file: FilePath | None = None

    user_source: Annotated[Literal["cassandra", "api"], Lower] = "cassandra"
    user_api_url: str | None = None
    custodian_org_id: str | None = None
    api_concurrency: int = Field(64, gt=0)
    api_calls_per_second: int | None = Field(None, gt=0)
    dialcode_api_url: str | None = None
    dialcode_api_token: SecretStr | None = None

    encryption_key: SecretStr | None = None
    report_password: SecretStr | None = None
    time_zone: ZoneInfo = ZoneInfo("Asia/Kolkata")

    celery_broker_url: SecretStr | None = None
    celery_backend_url: SecretStr | None = None
    rebuild_shards: int = Field(1, gt=0)
    webhook_url: SecretStr | None = None
    metrics_file: Path | None = None

    def need(self, name: str) -> Any:
        """The value of a setting that the work at hand cannot do without."""
        value = getattr(self, name)
        if not value:
            raise PlatformError(f"{variable(name)} is not set.")
        return value.get_secret_value() if isinstance(value, SecretStr) else value

    def has_redis(self, cache: str) -> bool:
        return bool(self.redis_url or getattr(self, f"{cache}_redis_url"))

    def redis_address(self, cache: str) -> tuple[str, str]:
        """A cache's Redis URL, db included, and the variable that it came from."""
        url, name = self._redis_address(cache)
        for other in REDIS_DBS.keys() - {cache}:
            if self.has_redis(other) and self._redis_address(other)[0] == url:
                suspects = " and ".join(sorted({name, self._redis_address(other)[1]}))
                raise PlatformError(f"The {cache} and {other} caches need a Redis db each. Check {suspects}.")
        return url, name

    def _redis_address(self, cache: str) -> tuple[str, str]:
        own = f"{cache}_redis_url"
        name = own if getattr(self, own) else "redis_url"
        if not self.has_redis(cache):
            raise PlatformError(f"{variable(name)} is not set, nor is {variable(own)}.")
        wrong = PlatformError(f"{variable(name)} is not a URL like redis://host:6379, with any password URL-encoded.")
        try:
            url = urlsplit(self.need(name))
        except ValueError:
            raise wrong from None
        # With a bare /, ? or # in the password, redis-py would take what comes before it for the host.
        if not url.hostname or "@" in url.path + url.query.partition("=")[0] + url.fragment:
            raise wrong
        query = dict(parse_qsl(url.query))
        named = query.pop("db", url.path.strip("/"))
        # A URL that names no db must not land in db 0, where no reader looks.
        db = named if name == own and named else str(REDIS_DBS[cache])
        if not db.isdecimal():
            raise PlatformError(f"{variable(name)} is not a URL like redis://host:6379/{REDIS_DBS[cache]}.")
        return url._replace(path=f"/{db}", query=urlencode(query)).geturl(), variable(name)


def variable(name: str) -> str:
    return PREFIX + name.upper()


def unknown_variables() -> dict[str, str]:
    """Each that has our prefix and is no setting, with the nearest that is.

    They are not refused, because Kubernetes sets such variables for any service that is named after us.
    """
    known = [variable(name) for name in (*Settings.model_fields, "sandbox_dir")]
    given = {name.upper() for source in (EnvSettingsSource, DotEnvSettingsSource) for name in source(Settings).env_vars}
    unknown = sorted(name for name in given.difference(known, [SANDBOX_VALUES]) if name.startswith(PREFIX))
    return {name: get_close_matches(name, known, n=1, cutoff=0)[0] for name in unknown}


def load_settings() -> Settings:
    try:
        return Settings(**_sandbox_over_file())
    except ValidationError as error:
        first = error.errors()[0]
        reason = "not a time zone like Asia/Kolkata" if first["loc"][0] == "time_zone" else first["msg"]
        raise PlatformError(f"{variable(str(first['loc'][0]))}: {reason}.") from None
    except UnicodeDecodeError:
        raise PlatformError(".env is not UTF-8 text. Save it as UTF-8.") from None


def _sandbox_over_file() -> dict[str, Any]:
    """The sandbox's values where a real deployment's `.env` would take their place, which would mix the two.

    The environment cannot do that by itself: an empty variable counts as unset, and Dagster copies `.env` over it.
    """
    if not (copy := os.environ.get(SANDBOX_VALUES)):
        return {}
    in_file = DotEnvSettingsSource(Settings, env_ignore_empty=False).env_vars
    return {
        name: value
        for name, value in json.loads(copy).items()
        if variable(name).lower() in in_file and variable(name) in os.environ
    }

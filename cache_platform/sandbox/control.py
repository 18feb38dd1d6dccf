"""Starts and stops the sandbox's servers, and says how to reach them."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock
from platformdirs import user_state_path

from cache_platform.errors import PlatformError
from cache_platform.sandbox.servers import HOST, LAUNCHERS, PORT_NAMES, USUAL, Flavour, Site
from cache_platform.settings import SANDBOX_VALUES, Settings, variable

ENV = "sandbox"
ENCRYPTION_KEY = "sandbox-key"
CUSTODIAN_ORG = "0126000000000000000"
DIALCODE_TOKEN = "sandbox-token"
START_SECONDS = 180
# With a real deployment's values these would fail against the sandbox, or reach beyond it.
_RESET = (
    *("cassandra_username", "cassandra_password", "cassandra_tls", "cassandra_local_dc", "cassandra_consistency"),
    *("kafka_username", "kafka_password", "kafka_tls", "celery_broker_url", "celery_backend_url"),
    *("webhook_url", "metrics_file"),
)


class Sandbox:
    """One set of servers, with its ports, process ids and data in one folder."""

    def __init__(self, home: Path | None = None, flavour: Flavour = "newest") -> None:
        self.flavour = flavour
        chosen = home or os.environ.get(variable("sandbox_dir")) or user_state_path("cache-platform") / "sandbox"
        self.home = Path(chosen).expanduser().resolve()

    @property
    def ports(self) -> dict[str, int]:
        return dict(self._read()["ports"])

    def up(self, names: Sequence[str] = USUAL) -> list[str]:
        """Start whichever servers are not running, wait until all answer, and return the ones started."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (held := {path.name for path in self.home.iterdir()} - {"lock"}) and "state.json" not in held:
            raise PlatformError(  # seeding deletes what is in it
                f"{self.home} holds files and is no sandbox. Set {variable('sandbox_dir')} to an empty folder."
            )
        with FileLock(self.home / "lock"):
            state = self._read()
            # The folder's data suits only the versions that it was first started with.
            ports, self.flavour = state["ports"], state.setdefault("flavour", self.flavour)
            if self.flavour == "sunbird" and "kafka" in names:
                names = ["zookeeper", *names]
            if not any(map(self.process, LAUNCHERS)) and (
                set(ports) != set(PORT_NAMES) or any(map(answers, ports.values()))
            ):
                ports = state["ports"] = dict(zip(PORT_NAMES, free_ports(len(PORT_NAMES)), strict=True))
            if started := [name for name in names if not self.process(name)]:
                self._write(state)  # so that a first launch that fails leaves a folder that is known as ours
            for name in started:
                state["processes"][name] = self._launch(name, ports)
                self._write(state)
            for name in names:
                self._wait_for(name)
        return started

    def down(self, names: Iterable[str] = tuple(LAUNCHERS)) -> list[str]:
        """Stop the servers that this sandbox started, and return their names."""
        running = set(filter(self.process, names))
        self._stop(running - {"zookeeper"})
        self._stop(running & {"zookeeper"})  # last, since a Kafka that could not sign off is refused at its next start
        return [name for name in LAUNCHERS if name in running]

    def stopped(self) -> list[str]:
        return [name for name in USUAL if not self.process(name)]

    def process(self, name: str) -> psutil.Process | None:
        """A server's live process. Its start time tells it from a stranger that was given the same id later."""
        with suppress(KeyError, psutil.Error):
            pid, created = self._read()["processes"][name]
            process = psutil.Process(pid)
            if abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def environment(self) -> dict[str, str]:
        """The variables that point every command at this sandbox."""
        return {variable(name): value for name, value in self._values().items()}

    def exports(self) -> dict[str, str]:
        """`environment`, for a shell that may have a real deployment's settings too, or its `.env`."""
        values = self._values() | {name: Settings.model_fields[name].default for name in _RESET}
        return self.environment() | dict.fromkeys(map(variable, _RESET), "") | {SANDBOX_VALUES: json.dumps(values)}

    def settings(self, **changes: Any) -> Settings:
        """Settings that read nothing from the environment, so that whoever holds them can only reach the sandbox."""
        return isolated_settings(**self._values() | changes)

    def _values(self) -> dict[str, str]:
        if self.stopped():
            raise PlatformError("The sandbox is not running. Start it with `cache-platform sandbox up`.")
        address = {name: f"{HOST}:{port}" for name, port in self.ports.items()}
        # Each override is spelt out, so that none is left over from a real deployment's `.env`.
        return {
            "env": ENV,
            "data_dir": str(self.home / "data"),
            "cassandra_hosts": address["cassandra"],
            "cassandra_keyspace": "sunbird",
            "courses_keyspace": "sunbird_courses",
            "redis_url": f"redis://{address['redis']}",
            "user_redis_url": f"redis://{address['redis']}/12",
            "content_redis_url": f"redis://{address['redis']}/5",
            "dialcode_redis_url": f"redis://{address['redis']}/6",
            "kafka_servers": address["kafka"],
            "graph_kafka_servers": address["kafka"],
            "user_api_url": f"http://{address['api']}",
            "custodian_org_id": CUSTODIAN_ORG,
            "dialcode_api_url": f"http://{address['api']}/dialcode/v3/read/",
            "dialcode_api_token": DIALCODE_TOKEN,
            "encryption_key": ENCRYPTION_KEY,
        }

    def _read(self) -> dict[str, Any]:
        file = self.home / "state.json"
        return json.loads(file.read_text()) if file.exists() else {"ports": {}, "processes": {}}

    def _write(self, state: dict[str, Any]) -> None:
        (self.home / "state.json").write_text(json.dumps(state))

    def _launch(self, name: str, ports: dict[str, int]) -> tuple[int, float]:
        folder = self.home / name
        folder.mkdir(exist_ok=True)
        command = LAUNCHERS[name](Site(folder, ports, self.flavour))
        with (folder / "server.log").open("w") as log:
            process = psutil.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        return process.pid, process.create_time()

    def _stop(self, names: set[str]) -> None:
        for process in filter(None, map(self.process, names)):
            process.terminate()
        deadline = time.monotonic() + 30
        while any(map(self.process, names)) and time.monotonic() < deadline:
            time.sleep(0.1)
        for survivor in filter(None, map(self.process, names)):
            survivor.kill()

    def _wait_for(self, name: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not answers(self.ports[name]):
            if not self.process(name) or time.monotonic() > deadline:
                raise PlatformError(f"The sandbox's {name} did not start. See {self.home / name / 'server.log'}.")
            time.sleep(0.1)


def isolated_settings(**values: Any) -> Settings:
    """These values and the defaults, whatever the environment says."""
    defaults = {name: field.get_default(call_default_factory=True) for name, field in Settings.model_fields.items()}
    return Settings(_env_file=None, **defaults | values)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

"""The whole product on sample data, until Ctrl-C."""

import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import psutil

from cache_platform.errors import PlatformError
from cache_platform.sandbox.control import Sandbox, answers, free_ports
from cache_platform.sandbox.sample_courses import COURSE_ORG, batch_id
from cache_platform.sandbox.seed import seed
from cache_platform.sandbox.servers import HOST, USUAL
from cache_platform.sandbox.traffic import send_traffic
from cache_platform.settings import PREFIX, variable

USERS = 2000
PASSWORD = "demo"
UI_SECONDS = 120


def run_demo(port: int | None) -> None:
    sandbox = Sandbox()
    if port and answers(port):
        raise PlatformError(f"Port {port} is taken.")
    with ExitStack() as running, suppress(KeyboardInterrupt):
        ours = sandbox.stopped()
        print("Starting Cassandra, Kafka and Redis." if ours else "Using the sandbox that is running.")
        running.callback(sandbox.down, ours)
        sandbox.up()
        if not (sandbox.home / "seeded").exists():
            print(f"Seeding {USERS:,} users.")
            seed(sandbox, USERS, USERS)
        home = _enter(sandbox)
        _first_runs()
        port = port or (free_ports(1)[0] if answers(3000) else 3000)
        ui = _start_ui(home, port)
        running.callback(stop_family, ui)
        running.callback(print, "\nStopping.")
        stop = threading.Event()
        traffic = threading.Thread(target=send_traffic, args=(sandbox, USERS, stop))
        traffic.start()
        running.callback(traffic.join)
        running.callback(stop.set)
        _wait_for(ui, port, home)
        print(f"\nThe userinfo zip's password is `{PASSWORD}`. To run commands against this demo, in another terminal:")
        programs, history = shlex.quote(str(Path(sys.executable).parent)), shlex.quote(str(home))
        print(f'  export PATH={programs}:"$PATH" DAGSTER_HOME={history} {variable("report_password")}={PASSWORD}')
        print('  eval "$(cache-platform sandbox env)"')
        stops = "everything" if len(ours) == len(USUAL) else "it; `cache-platform sandbox down` stops the servers"
        print(f"\nThe Dagster UI is at http://{HOST}:{port}  (Ctrl-C stops {stops})")
        ui.wait()
        raise PlatformError(f"Dagster stopped. See {home / 'dagster.log'}.")


def _enter(sandbox: Sandbox) -> Path:
    """From here on this process and its children know the sandbox, and no real deployment's settings or `.env`."""
    home = sandbox.home / "dagster"
    home.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("dagster.yaml"), home)
    for name in [name for name in os.environ if name.upper().startswith(PREFIX)]:
        del os.environ[name]
    os.environ.update(sandbox.environment() | {"DAGSTER_HOME": str(home), variable("report_password"): PASSWORD})
    os.chdir(home)
    return home


def _first_runs() -> None:
    from cache_platform.cli import caches, reports, streams
    from cache_platform.cli.running import run

    caches.rebuild(confirm=True)
    streams.sync()
    run("fold_logs").end()
    caches.restore(caches.Cache.content)
    caches.restore(caches.Cache.dialcodes)
    for kind in reports.Kind:
        reports.report(kind, [batch_id(0)], org=COURSE_ORG)


def _start_ui(home: Path, port: int) -> psutil.Popen:
    command = [sys.executable, "-m", "dagster", "dev", "-h", HOST, "-p", str(port), "-m", f"{__package__}.definitions"]
    with (home / "dagster.log").open("w") as log:
        return start_tied(command, log)


def start_tied(command: list[str], log: IO[str]) -> psutil.Popen:
    """Start a program that ends, with all that it starts, even if this process is killed outright."""
    # The pipe closes when we die. In a shell's background job, Dagster ignores any gentler signal.
    tied = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null'
    return psutil.Popen(
        ["sh", "-c", tied, "sh", *command], stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
    )


def _wait_for(ui: psutil.Popen, port: int, home: Path) -> None:
    deadline = time.monotonic() + UI_SECONDS
    while not answers(port):
        if ui.poll() is not None or time.monotonic() > deadline:
            raise PlatformError(f"Dagster did not start. See {home / 'dagster.log'}.")
        time.sleep(0.2)


def stop_family(parent: psutil.Process) -> None:
    """End a process that we started, and all that it started."""
    with suppress(psutil.NoSuchProcess):
        family = [parent, *parent.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for survivor in psutil.wait_procs(family, timeout=8)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()

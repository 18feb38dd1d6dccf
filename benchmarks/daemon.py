"""Dagster's own processes, with this project's instance settings and a history that starts empty."""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from cache_platform.sandbox import demo

DEFINITIONS = ("-m", "cache_platform.sandbox.definitions")  # with every sensor and schedule on


@contextmanager
def running(bench, program, *arguments, ready, **settings):
    """Enters once the program's log holds the text `ready`."""
    log = bench.sandbox.home / f"{program}.log"
    with tempfile.TemporaryDirectory() as home, log.open("w") as output:
        shutil.copy(Path(demo.__file__).with_name("dagster.yaml"), home)
        process = psutil.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            env=bench.environment(**settings) | {"DAGSTER_HOME": home},
            cwd=home,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        try:
            wait_for(lambda: ready in log.read_text())
            yield process
        finally:
            demo.stop_family(process)


def daemon(bench, code=DEFINITIONS, **settings):
    return running(bench, "dagster-daemon", "run", *code, ready="Nothing new", **settings)


def wait_for(condition, pause=0.05):
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > 300:
            raise TimeoutError
        time.sleep(pause)

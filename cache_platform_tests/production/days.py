"""Runs under a shifted clock. For each line `DAY WORD…` it goes to that day, takes that step, and prints its time."""

import os
import sys
import time
from contextlib import redirect_stdout

import dagster as dg

from cache_platform.cli.main import app
from cache_platform.definitions import defs
from cache_platform.settings import load_settings
from cache_platform.stores.connections import Connections


def tick(sensor):
    with (
        Connections(load_settings()) as connections,
        dg.DagsterInstance.get() as instance,
        dg.build_sensor_context(
            instance, sensor_name=sensor, definitions=defs, resources={"connections": connections}
        ) as context,
    ):
        assert not defs.resolve_sensor_def(sensor).evaluate_tick(context).run_requests


if __name__ == "__main__":
    for day, *words in map(str.split, sys.stdin):
        os.environ["FAKETIME"], began = f"+{day}d", time.monotonic()
        with redirect_stdout(sys.stderr):
            tick(words[1]) if words[0] == "tick" else app(words, standalone_mode=False)
        print(time.monotonic() - began, flush=True)

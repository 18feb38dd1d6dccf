"""A code server, a Celery worker and `sync --follow` live for weeks, and open the connections again and again."""

import gc
import os
import sys
import weakref

import dagster as dg

from cache_platform.defs.resources import Connected, connections


class Cycle:
    def __init__(self):
        self.me = self


def process_state():
    return gc.get_threshold(), sys.getswitchinterval(), set(os.environ)


def in_a_run(work):
    @dg.op
    def step(connections: Connected):
        work()

    @dg.job(resource_defs={"connections": connections})
    def job():
        step()

    job.execute_in_process()


def test_a_tick_changes_nothing_that_the_ticks_beside_it_share(world):
    @dg.sensor()
    def sensor(connections: Connected):
        seen.append(process_state())

    before, seen = process_state(), []
    with dg.build_sensor_context(resources={"connections": connections}) as context:
        sensor.evaluate_tick(context)
    assert seen == [before]


def test_a_run_is_tuned_until_it_ends(world):
    before, seen = process_state(), []
    in_a_run(lambda: seen.append(sys.getswitchinterval()))
    assert seen[0] < sys.getswitchinterval()
    assert process_state() == before


def test_a_run_frees_its_garbage_even_if_that_is_older_than_the_run(world):
    held, references = [Cycle()], []

    def work():
        held.append(Cycle())
        references.extend(map(weakref.ref, held))
        held.clear()

    in_a_run(work)
    assert [reference() for reference in references] == [None, None]

"""Each wait here is very long, so a thread that is not told to stop hangs its test."""

from concurrent.futures import CancelledError
from contextlib import closing
from threading import Event

import pytest

from cache_platform.parallel import ahead, merged, pause

DAY = 86_400


def test_a_lanes_failure_ends_the_others_and_is_the_one_raised():
    def failing():
        yield 1 / 0

    with pytest.raises(ZeroDivisionError):
        list(merged([map(pause, [DAY]), ahead(pause, [DAY], threads=1), failing()]))


def test_work_that_is_cut_short_never_looks_whole():
    began, endings = Event(), []

    def outer():
        began.set()
        try:
            endings.append(list(merged([map(pause, [0, DAY])])))
        except CancelledError:
            endings.append("cut short")
        yield

    with closing(merged([outer(), map(began.wait, [None])])) as both:
        next(both)
    assert endings == ["cut short"]


def test_a_caller_that_leaves_does_not_wait_for_what_was_begun_ahead():
    with closing(ahead(pause, [0, DAY, DAY], threads=2)) as paused:
        assert next(paused) is None


@pytest.mark.parametrize("source", ["cassandra", "api"])
def test_a_slow_source_is_not_read_on_once_its_caller_has_left(world, source):
    ids = [str(n) for n in range(1000)]
    world.put("user", *({"id": user} for user in ids))
    world.set(user_source=source, cassandra_rows_per_second=1, api_calls_per_second=1)
    store, endings = world.store(), []

    def reading():
        try:
            yield store.source.read(ids, store.cache.users)
        except CancelledError:
            endings.append("cut short")

    with closing(merged([reading(), iter([None])])) as both:
        next(both)
    assert endings == ["cut short"]

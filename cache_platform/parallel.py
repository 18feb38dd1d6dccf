"""Threads for bulk work. polars and the sockets release the GIL, so threads are enough to fill the cores."""

import gc
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from queue import Queue
from threading import Event
from typing import Any, TypeVar

import polars as pl

In = TypeVar("In")
Out = TypeVar("Out")
_DONE: Any = object()
# One for each caller that this thread works for, directly or not. A caller sets its own when it stops waiting.
_stops = ContextVar[tuple[Event, ...]]("stops", default=())


def is_abandoned() -> bool:
    return any(stop.is_set() for stop in _stops.get())


def pause(seconds: float) -> None:
    """`sleep`, but it raises once nobody wants this thread's result, so that Ctrl-C does not wait for a slow source."""
    until = time.monotonic() + seconds
    while not is_abandoned():
        if (left := until - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.1))
    raise CancelledError


def is_done_by(future: Future[Any], deadline: float) -> bool:
    """Wait for it until then, by `time.monotonic`."""
    return bool(wait([future], max(deadline - time.monotonic(), 0)).done)


def thread_pool(threads: int, *stop: Event) -> ThreadPoolExecutor:
    """Its threads are abandoned when this one is, or at `stop`."""
    return ThreadPoolExecutor(threads, initializer=_stops.set, initargs=((*_stops.get(), *stop),))


def ahead(work: Callable[[In], Out], items: Iterable[In], threads: int) -> Iterator[Out]:
    """`map` on threads, in order, with no more than `threads` results waiting in memory."""
    pending: deque[Future[Out]] = deque()
    with thread_pool(threads, stop := Event()) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            stop.set()


def merged(lanes: Sequence[Iterator[Out]]) -> Generator[Out, None, None]:
    """Run each iterator on its own thread, and yield their items as they come. One failure stops them all.

    Whoever keeps this in a variable must close it, or a traceback keeps the threads, and the process cannot end.
    """
    results: Queue[Out] = Queue(1)
    stop = Event()

    def run(lane: Iterator[Out]) -> None:
        try:
            for item in lane:
                results.put(item)
                if stop.is_set():
                    break
        except BaseException:
            stop.set()
            raise
        finally:
            results.put(_DONE)

    with thread_pool(len(lanes), stop) as pool:
        futures = [pool.submit(run, lane) for lane in lanes]
        running = len(lanes)
        try:
            while running:
                if (item := results.get()) is _DONE:
                    running -= 1
                else:
                    yield item
        finally:
            stop.set()
            while running:
                running -= results.get() is _DONE
        for future in sorted(futures, key=lambda lane: isinstance(lane.exception(), CancelledError)):  # the cause first
            future.result()


@contextmanager
def tuned_for_bulk() -> Iterator[None]:
    """Four defaults that together would double the time of a scan.

    They are the whole process's. So two threads must never be in here at once.
    """
    # glibc maps and unmaps each large buffer afresh, until it has once freed a larger one (of up to 32 MiB).
    bytes(24 * 2**20)
    threshold, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(500_000, 50, 100)  # rows hold no cycles to look for
    sys.setswitchinterval(0.0003)  # a thread that talks to a server waits this long for the GIL after each call
    try:
        with pl.Config(engine_affinity="in-memory"):  # the work comes in pieces too small to gain by streaming
            yield
    finally:
        gc.collect()  # a worker or `sync --follow` goes from one run to the next, and would never get round to it
        gc.set_threshold(*threshold)
        sys.setswitchinterval(interval)

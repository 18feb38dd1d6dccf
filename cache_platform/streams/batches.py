"""A topic as a series of batches, each with the checkpoint that follows it."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from cache_platform.stores.kafka import Message, OutOfRangeError, Topic, lag
from cache_platform.streams.journal import Checkpoint

LOOK_SECONDS = 5  # how often to look for added partitions, a recreated topic and expired offsets
LINGER_SECONDS = 0.08  # at a trickle, waiting this long makes fewer and cheaper batches


class Batch(NamedTuple):
    messages: list[Message]
    checkpoint: Checkpoint
    expired: int
    lag: int


def batches(topic: Topic, at: Checkpoint, size: int) -> Iterator[Batch]:
    """Endless. An idle topic gives an empty batch several times a second."""
    look_at, reading, began, caught_up = 0.0, None, 0.0, False
    while True:
        expired = 0
        if time.monotonic() >= look_at:
            bounds, look_at = topic.bounds(), time.monotonic() + LOOK_SECONDS
            at, expired = at.within(bounds)
        if at != reading:
            topic.seek(at.offsets)
        if caught_up:
            time.sleep(max(began + LINGER_SECONDS - time.monotonic(), 0))
        try:
            messages, offsets = topic.poll(size, wait_ms=200)
            reading = at = Checkpoint(at.topic, at.topic_id, offsets)
        except OutOfRangeError:
            messages, look_at, reading = [], 0.0, None
        behind = lag(bounds.end, at.offsets)
        began, caught_up = time.monotonic(), len(messages) < size and not behind
        yield Batch(messages, at, expired, behind)

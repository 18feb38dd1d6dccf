"""A topic as a series of batches, each with the checkpoint that follows it."""

import gc
import time
from collections.abc import Callable, Generator, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec

from cache_platform.stores.kafka import Bounds, Message, Offsets, OutOfRangeError, Topic, lag

LOOK_SECONDS = 5  # how often to look for added partitions, a recreated topic and expired offsets
LINGER_SECONDS = 0.08  # at a trickle, waiting this long makes fewer and cheaper batches

Work = TypeVar("Work")


class Checkpoint(msgspec.Struct, frozen=True):
    topic: str
    topic_id: str | None
    offsets: Offsets

    def within(self, bounds: Bounds) -> tuple["Checkpoint", int]:
        """Where to go on from in the topic as it is now, and how many messages expired unread."""
        recreated = None not in (self.topic_id, bounds.topic_id) and self.topic_id != bounds.topic_id
        offsets, expired = {}, 0
        for partition, first in bounds.first.items():
            offset = self.offsets.get(partition, 0)  # a partition that was added starts at 0
            if recreated or offset > bounds.end[partition]:
                offset = 0
            offsets[partition] = max(offset, first)
            expired += offsets[partition] - offset
        return Checkpoint(self.topic, bounds.topic_id, offsets), expired


class Batch(NamedTuple, Generic[Work]):
    work: Work
    messages: int
    size: int  # of the messages, in bytes
    checkpoint: Checkpoint
    expired: int
    lag: int


def batches(
    topic: Topic, at: Checkpoint, most: int, prepare: Callable[[Sequence[Message]], Work]
) -> Generator[Batch[Work], None, None]:
    """Endless. An idle topic gives an empty batch several times a second."""
    look_at, reading, began, caught_up = 0.0, None, 0.0, False
    while True:
        expired = 0
        if time.monotonic() >= look_at:
            bounds, look_at = topic.bounds(), time.monotonic() + LOOK_SECONDS
            at, expired = at.within(bounds)
            gc.collect(1)  # each query leaves a cycle, and minutes of them would take over a second to collect at once
        if at != reading:
            topic.seek(at.offsets)
        if caught_up:
            time.sleep(max(began + LINGER_SECONDS - time.monotonic(), 0))
        try:
            messages, offsets = topic.poll(most, wait_ms=200)
            reading = at = Checkpoint(at.topic, at.topic_id, offsets)
        except OutOfRangeError:
            messages, look_at, reading = [], 0.0, None
        behind = lag(bounds.end, at.offsets)
        began, caught_up = time.monotonic(), len(messages) < most and not behind
        size = sum([len(message.value or b"") for message in messages])
        yield Batch(prepare(messages), len(messages), size, at, expired, behind)

"""How far an updater has come. Asking changes nothing."""

import time
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from cache_platform.stores.kafka import Bounds, lag
from cache_platform.streams.batches import Checkpoint
from cache_platform.streams.journal import Entry
from cache_platform.streams.updater import Updater

LONGEST_WAIT = timedelta(minutes=5)


class Status(NamedTuple):
    bounds: Bounds
    start: Checkpoint  # where a run would begin
    expired: int  # messages that it would find gone
    latest: Entry | None
    origin: str  # of `start`, in words

    @property
    def lag(self) -> int:
        return lag(self.bounds.end, self.start.offsets)


def status(updater: Updater[Any]) -> Status:
    # The checkpoint is read first, so that it cannot be past the end.
    latest, topic = updater.journal().latest, updater.topic
    in_redis = updater.ledger.state().get("checkpoint")
    # The journal comes first: it says what the logs hold. Redis's copy serves when the data directory is new.
    saved = latest.checkpoint if latest else msgspec.json.decode(in_redis, type=Checkpoint) if in_redis else None
    if saved and saved.topic == topic.name:
        bounds, origin = topic.bounds(), "its checkpoint"
    else:
        inherited, bounds = topic.group_offsets(group := updater.upstream_group()), topic.bounds()
        origin = f"the offsets of group {group}" if inherited else f"the earliest, as group {group} has no offsets"
        saved = Checkpoint(topic.name, bounds.topic_id, bounds.first | inherited)
    return Status(bounds, *saved.within(bounds), latest, origin)


def overdue(updater: Updater[Any], now: Status) -> int:
    """How many events have waited too long. An idle topic has none, however old the last run is."""
    if not now.lag:
        return 0
    return lag(updater.topic.offsets_at(datetime.now(UTC) - LONGEST_WAIT, now.bounds), now.start.offsets)


def is_past(wanted: Status, at: Checkpoint, behind: int) -> bool:
    """Whether all that the topic held then has been taken. A broker that lost messages may never get there again."""
    return not behind or at.topic_id != wanted.bounds.topic_id or not lag(wanted.bounds.end, at.offsets)


def is_drained(wanted: Status, now: Status) -> bool:
    return is_past(wanted, now.start, now.lag)


def wait_until_logged(updater: Updater[Any], and_settled: bool = False) -> bool:
    """Wait until all that the topic holds now has been taken in. False if nobody seems to be doing that."""
    time.sleep(0.5)  # an event follows its change by a moment
    if not updater.is_configured(updater.settings):
        return True
    wanted, began = status(updater), time.monotonic()
    while not (logged := is_drained(wanted, status(updater))) or (and_settled and updater.has_work_left()):
        is_running = updater.is_running()
        if time.monotonic() - began > (60 if is_running else 15):  # a sensor starts a run within 15 s
            return logged and is_running
        time.sleep(0.5)
    return True


def unmended_gap(updater: Updater[Any], latest: Entry | None) -> str | None:
    if latest and latest.gap and latest.gap.ticket > updater.last_full_read():
        return f"{latest.gap.messages:,} events of {latest.checkpoint.topic} expired unread. {updater.after_a_gap}"
    return None

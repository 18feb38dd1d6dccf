"""One run of an updater. The cache gets each batch at once, the logs every few seconds, then the checkpoint moves."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from cache_platform.errors import OutageError, PlatformError
from cache_platform.parallel import merged
from cache_platform.progress import counting
from cache_platform.stores.ledger import Fence, Ledger
from cache_platform.stores.redis import chunks
from cache_platform.streams.batches import Batch
from cache_platform.streams.compacting import compacting
from cache_platform.streams.dead_letters import place
from cache_platform.streams.journal import Entry, Gap, hour_of
from cache_platform.streams.messages import DeadLetter
from cache_platform.streams.status import Status, is_drained, is_past, status
from cache_platform.streams.updater import Fences, Outcome, Updater

FLUSH_SECONDS = 5
FLUSH_BYTES = 48 * 2**20  # of messages; what is held for the logs grows with them
STALL_SECONDS = 60
# In seconds. A run's end waits for its slow work, and takes events in between. They may bring more, so not for ever.
LAST_WAITS = (*[2] * 300, 86_400)
FLOOD = 1000  # dead letters in excess of good messages
REPLAYED_AT_ONCE = 16  # each names up to three users, and the API source takes fifty failures for an outage


class Follow(NamedTuple):
    """Stay after the backlog is drained: until this time, or until the topic has been quiet for this long."""

    until: datetime
    quiet_seconds: float = float("inf")


def consume(
    updater: Updater[Any], follow: Follow | None = None, flushed: Callable[[], None] = lambda: None
) -> Counter[str]:
    """Take in what the topic holds now, and go on if told to follow. Returns this run's counts."""
    wanted = status(updater)
    with compacting(updater), updater.beside:
        while True:
            with _leased(updater) as held, ThreadPoolExecutor(1) as flusher:
                if held:
                    return _Run(updater, flusher, flushed).until(wanted, follow)
            # Another run is alive. It is doing this one's work, so wait for it to finish that or to end.
            if datetime.now(UTC) >= follow.until if follow else is_drained(wanted, status(updater)):
                return Counter(left_to_another_run=1)


def replay(updater: Updater[Any]) -> Counter[str]:
    """Try the dead letters again. Those that still fail stay."""
    counts, seen = Counter[str](), set[tuple[Any, ...]]()
    updater.begin()
    for name, kept in updater.dead_letters.by_file():
        letters = [letter for letter in kept if place(letter) not in seen]  # one may have been consumed twice
        seen.update(map(place, letters))
        outcomes = [updater.write(updater.prepare(some), {}) for some in chunks(letters, REPLAYED_AT_ONCE)]
        updater.flush()
        updater.dead_letters.keep_only(name, dead := [letter for outcome in outcomes for letter in outcome.dead])
        counts.update(sum((o.counts for o in outcomes), Counter()), taken=len(letters), dead_letters=len(dead))
    return counts


@contextmanager
def _leased(updater: Updater[Any]) -> Iterator[bool]:
    with ExitStack() as kept:
        for lease in updater.leases.values():
            if not lease.take():
                yield False
                return
            kept.enter_context(lease.kept())
        yield True


class _Run:
    def __init__(self, updater: Updater[Any], flusher: Executor, flushed: Callable[[], None]) -> None:
        updater.begin()
        self._updater, self._flushed, self._journal = updater, flushed, updater.journal()
        self._fences: Fences = {
            cache: Fence(lease, Ledger(lease.redis).number("batch")) for cache, lease in updater.leases.items()
        }
        self._status = status(updater)
        self._checkpoint, self._lag = self._status.start, self._status.lag
        self._total = Counter[str]()
        self._held, self._held_bytes = Outcome(Counter(expired=self._status.expired)), 0
        self._held_since = datetime.now(UTC)
        latest = self._status.latest  # as with the checkpoint, Redis has only a copy
        self._flood = latest.flood if latest and latest.flood is not None else updater.ledger.number("flood")
        self._flusher = flusher
        self._flushing: Future[Entry] | None = None

    def until(self, wanted: Status, follow: Follow | None) -> Counter[str]:
        if follow or not is_drained(wanted, self._status):
            self._take_in(wanted, follow)
        for seconds in LAST_WAITS:
            self._flush_all()
            self._held.counts.update(self._updater.settle(self._fences, seconds))
            if not self._updater.is_settling():
                break
            if (wanted := status(self._updater)).lag:  # we hold the lease, so nobody else can take these
                self._take_in(wanted, None)
        self._flush_all()
        return self._total

    def _take_in(self, wanted: Status, follow: Follow | None) -> None:
        moved_at = time.monotonic()
        with (
            closing(self._batches(wanted, follow)) as batches,
            closing(merged([batches])) as read_ahead,
            counting("events taken", None if follow else wanted.lag) as advance,
        ):
            for batch in read_ahead:
                has_moved = batch.checkpoint != self._checkpoint
                self._take(batch)
                if has_moved:  # only now, since a slow source is not Kafka's stall
                    moved_at = time.monotonic()
                advance(batch.messages)
                still = time.monotonic() - moved_at
                if batch.lag and still > STALL_SECONDS:
                    raise OutageError(f"Kafka has messages in {batch.checkpoint.topic}, but does not send them.")
                if follow and not batch.lag and still > follow.quiet_seconds:
                    break
                self._flush_if_due()

    def _batches(self, wanted: Status, follow: Follow | None) -> Generator[Batch[Any], None, None]:
        with closing(self._updater.batches(self._checkpoint)) as batches:
            for batch in batches:
                yield batch
                if datetime.now(UTC) >= follow.until if follow else is_past(wanted, batch.checkpoint, batch.lag):
                    return

    def _take(self, batch: Batch[Any]) -> None:
        if batch.messages:
            outcome = self._updater.write(batch.work, self._fences)
            self._flood = max(self._flood + 2 * len(outcome.dead) - batch.messages, 0)
            if self._flood > FLOOD and not self._updater.confirmed:
                reason = Counter(letter.reason for letter in outcome.dead).most_common(1)[0][0]
                raise PlatformError(
                    f"Halted: {batch.checkpoint.topic} is flooded with bad messages ({reason}). Check the topic"
                    " and its producers, or keep them as dead letters with"
                    f" `cache-platform sync {self._updater.name} --confirm`."
                )
            self._held.counts.update(outcome.counts, taken=batch.messages, dead_letters=len(outcome.dead))
            self._held.dead += outcome.dead
            self._held_bytes += batch.size
        self._held.counts["expired"] += batch.expired
        self._checkpoint, self._lag = batch.checkpoint, batch.lag

    def _flush_if_due(self) -> None:
        """Events wait for the storage only when too many are held: a commit can take far longer than a batch."""
        is_full = self._held_bytes > FLUSH_BYTES
        if self._flushing and (is_full or self._flushing.done()):
            self._end_flush()
        if not self._flushing and (is_full or (datetime.now(UTC) - self._held_since).seconds >= FLUSH_SECONDS):
            self._begin_flush()
            self._held.counts.update(self._updater.settle(self._fences, seconds=0))

    def _flush_all(self) -> None:
        self._end_flush()
        self._begin_flush()
        self._end_flush()

    def _begin_flush(self) -> None:
        updater, counts, before = self._updater, +self._held.counts, self._journal.latest
        for fence in self._fences.values():
            fence.verify()
        if counts or not before or before.checkpoint != self._checkpoint:
            gap = Gap(counts["expired"], updater.ledger.take_ticket()) if counts["expired"] else before and before.gap
            reached = {cache: fence.batch for cache, fence in self._fences.items()}
            flood = 0 if updater.confirmed else self._flood
            entry = Entry(self._checkpoint, reached, dict(counts), self._lag, datetime.now(UTC), gap or None, flood)
            self._flushing = self._flusher.submit(self._log, hour_of(self._held_since), entry, self._held.dead)
        self._held, self._held_bytes, self._held_since = Outcome(), 0, datetime.now(UTC)

    def _log(self, hour: datetime, entry: Entry, dead: list[DeadLetter]) -> Entry:
        """Rows of later batches may go along. That does no harm, since a replay changes nothing."""
        updater = self._updater
        updater.flush()
        updater.dead_letters.add(dead)
        self._journal.record(hour, entry)
        updater.topic.commit(f"{updater.settings.env}-cache-platform-{updater.name}", entry.checkpoint.offsets)
        return entry

    def _end_flush(self) -> None:
        """Between two batches, since a fence is good only then."""
        if self._flushing:
            entry, self._flushing = self._flushing.result(), None
            checkpoint = msgspec.json.encode(entry.checkpoint).decode()
            self._fences[self._updater.caches[0]].note(checkpoint=checkpoint, flood=entry.flood or 0)
            self._total.update(entry.counts)
            self._flushed()

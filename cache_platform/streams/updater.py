"""What an updater does with a topic's messages. `consume.py` does the rest."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic

from cache_platform.settings import Settings
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import Table
from cache_platform.stores.kafka import Message, Topic
from cache_platform.stores.ledger import Fence, Lease, Ledger
from cache_platform.streams.batches import Batch, Checkpoint, Work
from cache_platform.streams.dead_letters import DeadLetters
from cache_platform.streams.journal import Journal
from cache_platform.streams.messages import DeadLetter

Fences = Mapping[str, Fence]  # by cache; empty for a writer that holds no lease


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    dead: list[DeadLetter] = field(default_factory=list)


class Updater(ABC, Generic[Work]):
    name: str
    caches: tuple[str, ...]  # the first holds the checkpoint
    topic_suffix: str  # after Sunbird's prefix
    after_a_gap: str  # what the operator should do when events have expired unread

    def __init__(self, connections: Connections, confirmed: bool = False) -> None:
        """`confirmed` is the operator's word to go on where the updater would halt."""
        self.connections, self.settings, self.confirmed = connections, connections.settings, confirmed
        self.dead_letters = DeadLetters(connections.root, self.name)
        self.beside = ThreadPoolExecutor(1)  # for slow work that events need not wait for; the run's end does

    @cached_property
    def topic(self) -> Topic:
        name = f"{self.settings.need('env')}.{self.topic_suffix}"
        return self.connections.owning(Topic(self.settings, self.servers_setting(self.settings), name))

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.connections.redis(self.caches[0]))

    def journal(self) -> Journal:
        return Journal(self.connections.root, self.name)

    @cached_property
    def leases(self) -> dict[str, Lease]:
        return {cache: Lease(self.connections.redis(cache), f"updater:{cache}") for cache in self.caches}

    @classmethod
    def servers_setting(cls, settings: Settings) -> str:
        return "kafka_servers"

    @classmethod
    def has_kafka(cls, settings: Settings) -> bool:
        return bool(getattr(settings, cls.servers_setting(settings)))

    @classmethod
    def is_configured(cls, settings: Settings) -> bool:
        return bool(settings.env) and cls.has_kafka(settings)

    def is_running(self) -> bool:
        return self.leases[self.caches[0]].is_held()

    @abstractmethod
    def upstream_group(self) -> str: ...

    @abstractmethod
    def begin(self) -> None:
        """Move in, or restore the caches, if either is due."""

    @abstractmethod
    def prepare(self, messages: Sequence[Message]) -> Work:
        """All that can be done without writing."""

    @abstractmethod
    def batches(self, at: Checkpoint) -> Generator[Batch[Work], None, None]:
        """The topic from here on, prepared. It is read on another thread, while the batch before is written."""

    @abstractmethod
    def write(self, work: Work, fences: Fences) -> Outcome:
        """Write to the cache now, and hold the rows for `flush`."""

    @abstractmethod
    def flush(self) -> None:
        """Append the rows held so far to the logs. It runs on another thread, while `write` goes on."""

    @abstractmethod
    def settle(self, fences: Fences, seconds: float) -> Counter[str]:
        """Go on with the slow work that events left behind, and wait this long for it."""

    @abstractmethod
    def is_settling(self) -> bool:
        """Whether some of that work is under way."""

    @abstractmethod
    def has_work_left(self) -> bool:
        """Whether `settle` has anything to do."""

    @abstractmethod
    def last_full_read(self) -> int:
        """The ticket of the last rebuild or load."""

    @abstractmethod
    def logs(self) -> dict[str, list[Table]]:
        """By cache."""

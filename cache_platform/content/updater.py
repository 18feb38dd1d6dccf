"""The content updater: learning graph events merge into the content and dial code caches."""

from collections import Counter
from collections.abc import Generator, Sequence
from functools import cached_property

from cache_platform.content.dialcode_api import DialcodeLookup
from cache_platform.content.events import Asks, asks_of
from cache_platform.content.store import EntryStore
from cache_platform.own_process import in_own_process
from cache_platform.settings import Settings
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import Table
from cache_platform.stores.kafka import Message
from cache_platform.streams.batches import Batch, Checkpoint, batches
from cache_platform.streams.updater import Fences, Outcome, Updater

BATCH_EVENTS = 1000


class ContentUpdater(Updater[Asks]):
    name = "content"
    caches = ("content", "dialcode")
    topic_suffix = "learning.graph.events"
    after_a_gap = (
        "Load a fresh export with `cache-platform load` to bring in the entries and properties that they added."
    )

    def __init__(self, connections: Connections, confirmed: bool = False) -> None:
        super().__init__(connections, confirmed)
        self._content, self._dialcodes = self._stores = [EntryStore(connections, cache) for cache in self.caches]

    @cached_property
    def _lookup(self) -> DialcodeLookup | None:
        return self.connections.owning(DialcodeLookup(self._dialcodes)) if self.settings.dialcode_api_url else None

    @classmethod
    def servers_setting(cls, settings: Settings) -> str:
        return "graph_kafka_servers" if settings.graph_kafka_servers else "kafka_servers"

    def upstream_group(self) -> str:
        return self.settings.upstream_content_group or f"{self.settings.need('env')}-content-cache-updater-group"

    def begin(self) -> None:
        for store in self._stores:
            store.make_ready()

    def prepare(self, messages: Sequence[Message]) -> Asks:
        return asks_of(messages)

    def batches(self, at: Checkpoint) -> Generator[Batch[Asks], None, None]:
        # Reading and typing events costs as much as merging them, and both hold the GIL.
        return in_own_process(batches, self.topic, at, BATCH_EVENTS, asks_of)

    def write(self, work: Asks, fences: Fences) -> Outcome:
        self._content.merge(work.content, fences.get("content"))
        self._dialcodes.merge(work.dialcodes, fences.get("dialcode"))
        if self._lookup:
            self._lookup.want(work.named_codes)
        return Outcome(work.counts, work.dead)

    def flush(self) -> None:
        for store in self._stores:
            store.flush()

    def settle(self, fences: Fences, seconds: float) -> Counter[str]:
        return self._lookup.settle(fences["dialcode"], seconds) if self._lookup else Counter()

    def is_settling(self) -> bool:
        return bool(self._lookup and self._lookup.is_asking())

    def has_work_left(self) -> bool:
        return bool(self._lookup and self._lookup.has_work_left())

    def last_full_read(self) -> int:
        return self._content.tables().log.mark("loaded")

    def logs(self) -> dict[str, list[Table]]:
        return {store.kind: [store.tables().log] for store in self._stores}

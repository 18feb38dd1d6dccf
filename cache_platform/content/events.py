"""What a batch of learning graph events asks for, cache by cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import UNSET

from cache_platform.content.entry import Entry, Stamp, decode_properties, encode
from cache_platform.content.properties import make_typed, named_dialcodes
from cache_platform.stores.kafka import Message
from cache_platform.stores.redis import OURS
from cache_platform.streams.messages import DeadLetter, Id, Milliseconds, events_in


class _Value(msgspec.Struct, gc=False):
    nv: Any = UNSET


class _Transaction(msgspec.Struct, gc=False):
    properties: dict[str, _Value | None] | None = None


class _GraphEvent(msgspec.Struct, gc=False):
    nodeUniqueId: Id | None = None
    objectType: str | None = None
    operationType: str | None = None
    ets: Milliseconds | None = None
    transactionData: _Transaction | None = None


_decode = msgspec.json.Decoder(_GraphEvent, strict=False).decode


class Change(msgspec.Struct, array_like=True, gc=False):
    properties: bytes | None  # as JSON, which is far smaller than a dict. None deletes the entry
    stamp: Stamp
    identifier: str
    kind: str | None

    def apply(self, entry: Entry) -> None:
        if self.properties is None:
            entry.delete(self.stamp, self.identifier, self.kind or "")
        else:
            entry.update(decode_properties(self.properties), self.stamp, self.identifier, self.kind)


Changes = dict[str, list[Change]]  # by key
_decode_changes = msgspec.msgpack.Decoder(tuple[Changes, Changes]).decode


@dataclass
class Asks:
    content: Changes = field(default_factory=dict)
    dialcodes: Changes = field(default_factory=dict)
    named_codes: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    dead: list[DeadLetter] = field(default_factory=list)

    def __reduce__(self) -> tuple[Any, ...]:
        """The changes cross between processes in msgpack, which takes a fraction of pickle's time."""
        changes = msgspec.msgpack.encode((self.content, self.dialcodes))
        return _unpickled, (changes, self.named_codes, self.counts, self.dead)


def _unpickled(changes: bytes, *others: Any) -> Asks:
    return Asks(*_decode_changes(changes), *others)


def asks_of(messages: Sequence[Message]) -> Asks:
    asks = Asks()
    events = events_in(messages, _decode, asks.dead)
    asks.counts.update(filter(None, [_note(asks, message, event) for message, event in events]))
    return asks


def _note(asks: Asks, message: Message, event: _GraphEvent) -> str | None:
    """Add one event's change, and return the name that it is counted under."""
    if not (node := event.nodeUniqueId):
        return "skipped/no_node_id"
    if not (kind := event.objectType):
        return "skipped/no_object_type"
    if node.startswith(OURS):
        asks.dead.append(DeadLetter.of(message, f"ids that start with {OURS} are reserved"))
        return None
    is_code, encoded = kind.lower() == "dialcode", None
    if (event.operationType or "").upper() != "DELETE":
        given = (event.transactionData and event.transactionData.properties) or {}
        properties = {name: value.nv for name, value in given.items() if value is not None and value.nv is not UNSET}
        if not properties:
            return "skipped/no_properties"
        if unreadable := make_typed(properties, with_dates=not is_code):
            asks.counts["unreadable_dates"] += unreadable
        if not is_code and ("dialcodes" in properties or "reservedDialcodes" in properties):
            asks.named_codes.update(named_dialcodes(properties))
        encoded = encode(properties)
    change = Change(encoded, (int(message.timestamp if event.ets is None else event.ets), message.offset), node, kind)
    if is_code:
        asks.dialcodes.setdefault(node.upper(), []).append(change)
        return "dialcodes/applied"
    asks.content.setdefault(node, []).append(change)
    return "applied"

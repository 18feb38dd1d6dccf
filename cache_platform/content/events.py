"""What a batch of learning graph events asks for, cache by cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from cache_platform.content.entry import Entry, Stamp
from cache_platform.content.properties import Properties, make_typed, named_dialcodes
from cache_platform.stores.kafka import Message
from cache_platform.stores.redis import OURS
from cache_platform.streams.dead_letters import DeadLetter
from cache_platform.streams.messages import Id, Milliseconds, sorted_out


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


class Change(NamedTuple):
    properties: Properties | None  # None deletes the entry
    stamp: Stamp
    identifier: str
    kind: str | None

    def apply(self, entry: Entry) -> None:
        if self.properties is None:
            entry.delete(self.stamp, self.identifier, self.kind or "")
        else:
            entry.update(*self)  # type: ignore[arg-type]


Changes = dict[str, list[Change]]  # by key


@dataclass
class Asks:
    content: Changes = field(default_factory=dict)
    dialcodes: Changes = field(default_factory=dict)
    named_codes: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    dead: list[DeadLetter] = field(default_factory=list)


def asks_of(messages: Sequence[Message]) -> Asks:
    events, dead = sorted_out(messages, _decode)
    asks = Asks(dead=dead)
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
    is_code, properties = kind.lower() == "dialcode", None
    if (event.operationType or "").upper() != "DELETE":
        given = (event.transactionData and event.transactionData.properties) or {}
        properties = {name: value.nv for name, value in given.items() if value is not None and value.nv is not UNSET}
        if not properties:
            return "skipped/no_properties"
        if unreadable := make_typed(properties, with_dates=not is_code):
            asks.counts["unreadable_dates"] += unreadable
        if not is_code and ("dialcodes" in properties or "reservedDialcodes" in properties):
            asks.named_codes.update(named_dialcodes(properties))
    change = Change(
        properties, (int(message.timestamp if event.ets is None else event.ets), message.offset), node, kind
    )
    if is_code:
        asks.dialcodes.setdefault(node.upper(), []).append(change)
        return "dialcodes/applied"
    asks.content.setdefault(node, []).append(change)
    return "applied"

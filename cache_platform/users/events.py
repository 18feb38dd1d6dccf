"""What a batch of AUDIT events asks for. An event names who changed, never the new values."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from cache_platform.stores.kafka import Message
from cache_platform.streams.messages import DeadLetter, Id, Milliseconds, events_in
from cache_platform.users.fields import SELF_SIGNED_IN, VALIDATED

_STATES = {"create", "created", "update", "updated", "delete", "deleted"}
_SIGNIN_TYPES = {"google": SELF_SIGNED_IN, "self": SELF_SIGNED_IN, "sso": VALIDATED}


class _Named(msgspec.Struct):
    id: Id | None = None
    type: str | None = None


class _Correlation(msgspec.Struct):
    id: Any = None
    type: Any = None


class _Producer(msgspec.Struct):
    pid: str | None = None


class _Context(msgspec.Struct):
    pdata: _Producer | None = None
    cdata: list[_Correlation | None] | None = None


class _Change(msgspec.Struct):
    state: str | None = None
    type: str | None = None


class _Audit(msgspec.Struct):
    eid: str | None = None
    ets: Milliseconds | None = None
    object: _Named | None = None
    context: _Context | None = None
    edata: _Change | None = None

    def __post_init__(self) -> None:
        if not (self.eid or self.object):
            raise ValueError("neither `eid` nor `object`")


_decode = msgspec.json.Decoder(_Audit, strict=False).decode
_NO_CONTEXT, _NO_CHANGE = _Context(), _Change()


@dataclass
class Asks:
    to_read: dict[str, list[Message]] = field(default_factory=dict)  # each user, with the events that name them
    created: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    app_values: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)  # (user, field): (ets, value)
    renamed: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    dead: list[DeadLetter] = field(default_factory=list)


def asks_of(messages: Sequence[Message], producers: Collection[str]) -> Asks:
    asks = Asks()
    events = events_in(messages, _decode, asks.dead)
    asks.counts.update([_note(asks, message, event, producers) for message, event in events])
    return asks


def _note(asks: Asks, message: Message, event: _Audit, producers: Collection[str]) -> str:
    """Add one event's asks, and return the name that it is counted under."""
    if event.eid and event.eid.upper() != "AUDIT":
        return "skipped/not_audit"
    if not (event.object and (subject := event.object.id)):
        return "skipped/no_object_id"
    kind, change, context = (event.object.type or "").lower(), event.edata or _NO_CHANGE, event.context or _NO_CONTEXT
    if kind in ("organisation", "location"):
        asks.renamed.add(subject)
        return "applied"
    if kind != "user":
        return "skipped/other_object"
    if (state := (change.state or "").lower()) not in _STATES:
        return "skipped/other_state"

    users, said = [subject], []
    for entry in context.cdata or ():
        if entry and isinstance(entry.type, str) and isinstance(entry.id, str) and entry.id:
            match entry.type.lower():
                case "userrole":
                    said.append(("userlogintype", entry.id))
                case "signuptype" if signin := _SIGNIN_TYPES.get(entry.id.lower()):
                    said.append(("usersignintype", signin))
                case "fromaccountid" | "toaccountid":
                    users.append(entry.id)
    for name, value in said:
        ets = int(message.timestamp if event.ets is None else event.ets)
        if ets >= asks.app_values.get((subject, name), (ets,))[0]:
            asks.app_values[subject, name] = ets, value
    if not (context.pdata and context.pdata.pid in producers):
        return "applied" if said else "skipped/other_producer"
    for user in users:
        asks.to_read.setdefault(user, []).append(message)
    if state.startswith("create"):
        asks.created.add(subject)
    if change.type and change.type.lower() == "deleteuser":
        asks.deleted.add(subject)
    return "applied"

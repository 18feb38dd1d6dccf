"""From a message's bytes to a typed event, or to the reason why it is not one."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from cache_platform.lenient_json import leniently
from cache_platform.stores.kafka import Message

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 100

Event = TypeVar("Event")
Id = Annotated[str, msgspec.Meta(max_length=1000)]
Milliseconds = Annotated[float, msgspec.Meta(ge=0, le=2**53)]

_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class DeadLetter(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    value: bytes | None
    reason: str

    @classmethod
    def of(cls, message: Message, reason: str) -> "DeadLetter":
        return cls(message.topic, message.partition, message.offset, message.timestamp, message.value, reason)


class BadMessageError(ValueError):
    """Its text is the reason, and never quotes the message."""


def decoded(raw: bytes | None, decode: Callable[[bytes], Event]) -> Event:
    if not raw:
        raise BadMessageError("empty")
    if len(raw) > MAX_BYTES:
        raise BadMessageError(f"over {MAX_BYTES // 2**20} MiB")
    if raw.count(b"{") + raw.count(b"[") > MAX_DEPTH and _depth(raw) > MAX_DEPTH:
        raise BadMessageError(f"nested over {MAX_DEPTH} deep")
    try:
        if not raw.isascii():
            raw.decode()  # the decoder looks only at the fields that we ask for
        return leniently(decode, raw)
    except UnicodeDecodeError:
        raise BadMessageError("not UTF-8") from None
    except msgspec.ValidationError as error:
        raise BadMessageError(f"wrong shape: {error}") from None
    except msgspec.DecodeError:
        raise BadMessageError("not JSON") from None


def events_in(
    messages: Iterable[Message], decode: Callable[[bytes], Event], dead: list[DeadLetter]
) -> Iterator[tuple[Message, Event]]:
    """The others are added to `dead`. One at a time is twice as fast as a list, which outgrows the CPU's cache."""
    for message in messages:
        try:
            event = decoded(message.value, decode)
        except BadMessageError as error:
            dead.append(DeadLetter.of(message, str(error)))
        else:
            yield message, event


def _depth(raw: bytes) -> int:
    brackets = _STRINGS.sub(b"", raw).translate(None, _NOT_BRACKETS)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0)

"""The types that Sunbird's readers insist on. One wrong type makes them reject all telemetry about that content."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec

from cache_platform.streams.messages import MAX_DEPTH, BadMessageError, decoded

Properties = dict[str, Any]
LISTS = frozenset({"gradeLevel", "subject", "medium", "language", "keywords", "createdFor"})
DATES = frozenset({"createdOn", "lastUpdatedOn", "lastStatusChangedOn"})
_READERS_SPELLING = {"batchCode": "batchcode", "generatedOn": "generated_on", "publishedOn": "published_on"}
_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
_COLON_BEFORE_MILLISECONDS = re.compile(r"(?<=\d\d:\d\d:\d\d):(?=\d{3})")


def make_typed(properties: Properties, with_dates: bool) -> int:
    """Mend the types in place, with None for "no value". Returns how many dates were left out as unreadable."""
    for name, value in properties.items():
        if type(value) is str:
            if not value:
                properties[name] = None
        elif type(value) is dict or (type(value) is list and not (len(value) == 1 and type(value[0]) is str)):
            properties[name] = _without_nulls(value)
    for name in LISTS.intersection(properties):
        if type(value := properties[name]) is not list and value is not None:
            properties[name] = _as_list(value)
    unreadable = 0
    for name in DATES.intersection(properties) if with_dates else ():
        if (value := properties[name]) is not None:
            properties[name] = _as_milliseconds(value)
            if properties[name] is None:
                del properties[name]
                unreadable += 1
    return unreadable


def typed(document: Properties, with_dates: bool) -> Properties:
    """A copy of a whole entry, with the right types and no nulls."""
    make_typed(copy := dict(document), with_dates)
    return {name: value for name, value in copy.items() if value is not None}


def mistyped(document: Properties, with_dates: bool) -> list[str]:
    """The properties that a reader would choke on. `""` means no value, and is harmless."""
    right = typed(document, with_dates)
    return [name for name, value in document.items() if value != "" and (name not in right or right[name] != value)]


def in_readers_spelling(dialcode: Properties) -> Properties:
    return {_READERS_SPELLING.get(name, name): value for name, value in dialcode.items()}


def named_dialcodes(properties: Properties) -> list[str]:
    """The codes that a content names, in a list, a map keyed by code, or a JSON string of either."""
    codes: list[str] = []
    for name in ("dialcodes", "reservedDialcodes"):
        value = properties.get(name)
        if isinstance(value := _parsed(value) if isinstance(value, str) else value, list | dict):
            codes += (code.strip().upper() for code in value if isinstance(code, str) and 0 < len(code.strip()) < 100)
    return codes


def _without_nulls(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Only an inherited entry can be deeper, and following it down could overflow the stack."""
    if depth and type(value) is list:
        return [item if type(item) is str else _without_nulls(item, depth - 1) for item in value if item is not None]
    if depth and type(value) is dict:
        return {key: _without_nulls(item, depth - 1) for key, item in value.items() if item is not None}
    return value


def _parsed(text: str) -> Any:
    """JSON inside a string has the limits of the message around it."""
    try:
        return _without_nulls(decoded(text.encode(), msgspec.json.decode))
    except BadMessageError:
        return None


def _as_list(value: Any) -> list[Any]:
    if type(value) is str and value.lstrip().startswith("[") and isinstance(items := _parsed(value), list):
        return items
    return [value]


def _as_milliseconds(value: Any) -> int | float | None:
    if type(value) is not str:
        return value if type(value) in (int, float) else None
    return _parsed_milliseconds(value) if len(value) < 100 else None


@lru_cache(maxsize=64)  # an event's dates are often one and the same
def _parsed_milliseconds(value: str) -> int | None:
    if (text := value.strip()).isdecimal():
        return int(text) if 12 <= len(text) <= 13 else None
    try:
        time = datetime.fromisoformat(_COLON_BEFORE_MILLISECONDS.sub(".", text) if text[19:20] == ":" else text)
    except ValueError:
        return None
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND

"""What the JSON in a user's columns means.

Each distinct text is parsed alone: polars' own decoder joins the rows first, so one bad row could fail the column or
move values to a neighbour. The texts repeat heavily, so this costs little.
"""

import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

import msgspec
import polars as pl

from cache_platform.frames import from_rows
from cache_platform.lenient_json import leniently

SEPARATOR = "\x1f"
_WORTH_REMEMBERING = 2000  # users; for fewer, parsing is quicker than looking up
_MOST_REMEMBERED = 50_000
Values = tuple[str | None, ...]


class Parser(NamedTuple):
    """`parse` gives one value for each name, or None for JSON's null. It raises on malformed text."""

    parse: Callable[[str], Values | None]
    names: tuple[str, ...]


class _Place(msgspec.Struct):
    id: str | None = None


class _UserType(msgspec.Struct):
    type: str | None = None
    subType: str | None = None
    usertype: str | None = None
    usersubtype: str | None = None


_places = msgspec.json.Decoder(list[_Place | None] | None).decode
_texts = msgspec.json.Decoder(list[str | None] | None).decode
_user_type = msgspec.json.Decoder(_UserType | None).decode
_user_types = msgspec.json.Decoder(list[_UserType | None] | None).decode
_framework = msgspec.json.Decoder(dict[str, list[str | None] | str | None] | None).decode


def json_text(value: object) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


def _ids_of_places(text: str) -> Values | None:
    places = _places(text)
    return None if places is None else (SEPARATOR.join([place.id for place in places if place and place.id]),)


def _ids(text: str) -> Values:
    return (SEPARATOR.join(filter(None, _texts(text) or ())),)


def _list(text: str) -> Values:
    return (json_text([item for item in _texts(text) or () if item is not None]),)


def _types(entries: Iterable[_UserType | None]) -> Values:
    pairs = [{"type": e.type or e.usertype, "subType": e.subType or e.usersubtype} for e in entries if e]
    kept = [entry for pair in pairs if (entry := {key: value for key, value in pair.items() if value})]
    joined = (",".join(dict.fromkeys(entry[key] for entry in kept if key in entry)) for key in ("type", "subType"))
    # "" and not null, so that a column that says "none" is not passed over for the next.
    return *joined, json_text(kept) or ""


def _types_of_list(text: str) -> Values | None:
    return None if (entries := _user_types(text)) is None else _types(entries)


def _types_of_one(text: str) -> Values | None:
    return None if (entry := _user_type(text)) is None else _types([entry])


def _framework_fields(text: str) -> Values:
    lists = {
        key: items
        for key, value in sorted((_framework(text) or {}).items())
        if value and (items := [value] if isinstance(value, str) else [item for item in value if item is not None])
    }
    first_id, first_board = lists.pop("id", [""])[0], lists.get("board", [""])[0]
    known = [json_text(lists.pop(key, None)) for key in ("board", "medium", "subject", "gradeLevel")]
    return first_id, first_board, *known, json_text(lists)


_TYPES = ("type", "subtype", "list")
PARSERS = {
    "profilelocation": Parser(_ids_of_places, ("ids",)),
    "locationids": Parser(_ids, ("ids",)),
    "profileusertypes": Parser(_types_of_list, _TYPES),
    "profileusertype": Parser(_types_of_one, _TYPES),
    "plainusertype": Parser(_types_of_one, _TYPES),
    "framework": Parser(_framework_fields, ("id", "board", "boards", "mediums", "subjects", "grades", "other")),
    "language": Parser(_list, ("list",)),
}


def _meaning(column: str, text: str | None) -> Values:
    parse, names = PARSERS[column]
    nothing = (None,) * len(names)
    try:
        return *((text and leniently(parse, text)) or nothing), None
    except (msgspec.DecodeError, RecursionError):
        return *nothing, column if text and text.strip() else None


_remembered: dict[str, pl.DataFrame] = {}  # by column: the texts seen lately, with their meanings
_parsing = threading.Lock()  # a scan's lanes meet the same texts at the same moment, and one parse serves them all


def parsed(users: pl.DataFrame, column: str) -> pl.DataFrame:
    """For each user, the parser's values as `<column>.<name>`, and `<column>.malformed`: the column's name or null."""
    schema = {f"{column}.{name}": pl.String for name in (*PARSERS[column].names, "malformed")}
    if len(users) < _WORTH_REMEMBERING:
        return from_rows(list(map(cache(partial(_meaning, column)), users[column].to_list())), schema)
    texts, schema = users.select(column), {column: pl.String} | schema
    with _parsing:
        known = _remembered.get(column)
        if known is None or len(known) > _MOST_REMEMBERED:
            known = pl.DataFrame(schema=schema)
        if new := texts.drop_nulls().join(known, on=column, how="anti").unique().to_series().to_list():
            rows = [(text, *_meaning(column, text)) for text in new]
            known = pl.concat([known, from_rows(rows, schema)], rechunk=True)
        _remembered[column] = known
    return texts.join(known, on=column, how="left", maintain_order="left").drop(column)

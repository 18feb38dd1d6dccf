"""Users as Redis hashes: the one encoder, and the way back from what we or Sunbird's jobs wrote."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
import polars as pl

from cache_platform.stores.redis import pack
from cache_platform.stores.ring import tokens
from cache_platform.users.fields import APP_FIELDS, CACHED, USER
from cache_platform.users.json_columns import json_text

KEY_PREFIX = "user:"
FRAMEWORK_PREFIX = "framework_"
RETIRED = "externalid"  # Sunbird's jobs wrote it; we remove it
# Sunbird's telemetry job parses any value that starts with a bracket, after trimming, and dies if it is not JSON.
_BRACKET = r"^([\x00-\x20]*)([\[{])"
_ESCAPED = re.compile(r"^([\x00-\x20]*)\\([\[{])")
_USUAL_LENGTHS = 512
_CRLF = "\r\n"
_KEY = b"$%d\r\n%b\r\n"  # to fill with a key's length and the key
# Packed once, with a place for each key: packing thirty names for every user would cost more than the reading.
_READBACK = pack([("HMGET", "", *CACHED), ("HLEN", "")]).replace(_KEY % (0, b""), _KEY)


def is_ours(field: str) -> bool:
    return field in CACHED or field == RETIRED or field.startswith(FRAMEWORK_PREFIX)


def is_text(field: str) -> bool:
    """As opposed to JSON."""
    return not CACHED[field].is_json if field in CACHED else not field.startswith(FRAMEWORK_PREFIX)


def is_guest(fields: Mapping[str, str]) -> bool:
    return not any(is_ours(field) and field not in APP_FIELDS for field, value in fields.items() if value)


def escaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace(_BRACKET, r"${1}\${2}")


def unescaped(text: str) -> str:
    return _ESCAPED.sub(r"\1\2", text)


_AS_TEXT = pl.col(*CACHED).cast(pl.String)
_FIRST_BYTES = pl.col(filter(is_text, CACHED)).cast(pl.Binary).bin.get(0, null_on_oob=True)
# Hardly any value does, and comparing first letters is far cheaper than a regular expression.
_MAY_NEED_ESCAPING = _FIRST_BYTES.is_in([*range(0x21), *b"[{"]).any()


def cache_values(users: pl.DataFrame) -> pl.DataFrame:
    """Each cached field as the text that Redis holds."""
    values = users.select(_AS_TEXT)
    needs = values.select(_MAY_NEED_ESCAPING).row(0, named=True)
    return values.with_columns(escaped(pl.col(name)) for name, needed in needs.items() if needed)


def other_framework_fields(other: str | None) -> dict[str, str]:
    lists = msgspec.json.decode(other) if other else {}
    return {FRAMEWORK_PREFIX + key: json_text(items) or "" for key, items in lists.items()}


def hset_arguments(users: pl.DataFrame) -> pl.DataFrame:
    """Each user's fields and values in Redis's wire format, as `pairs`, and how many as `size`.

    The login type is left out: it is ordered by the event's time and not by ticket, so it is written apart.
    """
    values = cache_values(users).drop("userlogintype")
    others = {text: other_framework_fields(text) for text in users["framework_other"].drop_nulls().unique()}
    other_pairs = {t: _CRLF.join(_bulk(x) for pair in fields.items() for x in pair) for t, fields in others.items()}
    other = pl.lit(users["framework_other"])
    present = {name: longest for name, longest in _longest(values).items() if longest is not None}
    pairs = [part for name in present for part in (_heading(name, present[name], _bulk(name) + _CRLF), name)]
    return values.select(
        pairs=pl.concat_str(
            *pairs,
            other.replace_strict(other_pairs, default=None, return_dtype=pl.String),
            pl.lit(""),
            separator=_CRLF,
            ignore_nulls=True,
        ).cast(pl.Binary),
        size=pl.sum_horizontal(pl.all().is_not_null())
        + other.replace_strict({t: len(fields) for t, fields in others.items()}, default=0, return_dtype=pl.UInt32),
    )


def hset_commands(keys: Sequence[bytes], sizes: Sequence[int], pairs: Sequence[bytes]) -> list[bytes]:
    """Two pieces for each key, which together are its HSET."""
    form = b"*%d\r\n$4\r\nHSET\r\n" + _KEY
    pieces = [b""] * (2 * len(keys))
    pieces[::2] = [form % (2 * size + 2, len(key), key) for key, size in zip(keys, sizes, strict=True)]
    pieces[1::2] = pairs
    return pieces


def readback_commands(keys: Sequence[bytes]) -> bytes:
    """Two commands for each key: for its values of the `CACHED` fields, and for its number of fields."""
    return b"".join([_READBACK % (len(key), key, len(key), key) for key in keys])


def readback_replies(users: pl.DataFrame) -> pl.Series:
    """What Redis answers to those for each user, if the hash is as we would write it and has no other field."""
    values = cache_values(users)
    longest = _longest(values)
    items = [part for name in CACHED for part in (_heading(name, longest[name] or 0).fill_null("$-1"), name)]
    size = ":" + pl.sum_horizontal(pl.all().is_not_null()).cast(pl.String)
    replies = pl.concat_str(pl.lit(f"*{len(CACHED)}"), *items, size, pl.lit(""), separator=_CRLF, ignore_nulls=True)
    return values.select(replies.cast(pl.Binary)).to_series()


def _bulk(text: str) -> str:
    return f"${len(text.encode())}{_CRLF}{text}"


def _longest(values: pl.DataFrame) -> dict[str, int | None]:
    """By field, in bytes. All in one query, since a query costs more than a small batch's rows do."""
    return values.select(pl.all().str.len_bytes().max()).row(0, named=True)


def _heading(field: str, longest: int, before: str = "") -> pl.Expr:
    """What goes before each value: this text, then the value's length. Null where there is no value."""
    if longest < _USUAL_LENGTHS:
        return _usual_heading(field, before)
    return pl.lit(f"{before}$") + pl.col(field).str.len_bytes().cast(pl.String)


@cache
def _usual_heading(field: str, before: str) -> pl.Expr:
    headings = pl.Series([f"{before}${length}" for length in range(_USUAL_LENGTHS)])
    return pl.lit(headings).gather(pl.col(field).str.len_bytes())


def meaning(field: str, text: str | None) -> Any:
    """What a cached value says, however it was spelt: by us, or by one of Sunbird's jobs."""
    if not text or text == "[]":
        return None
    declared = CACHED.get(field)
    if declared and declared.dtype != pl.String:
        return int(number) if (number := text.removesuffix(".0")).isdecimal() and len(number) < 10 else text
    clean = unescaped(text)
    if is_text(field):
        return clean
    try:
        value = msgspec.json.decode(clean)
    except (ValueError, RecursionError):
        return clean
    if isinstance(value, list):
        value = [{k: v for k, v in item.items() if v} if isinstance(item, dict) else item for item in value]
        return [item for item in value if item != {}] or None
    return clean


def says(field: str, cached: str | None, value: str | int | None) -> bool:
    """Whether a cached text means a table's value, in a form that readers can take."""
    if cached is not None and cached == value:
        return not (is_text(field) and re.match(_BRACKET, cached))
    if isinstance(value, str) and not is_text(field):
        return bool(meaning(field, cached) == meaning(field, value))
    return bool(meaning(field, cached) == value)


def users_of(hashes: Mapping[str, Mapping[str, str]]) -> pl.DataFrame:
    """Cached profiles as `USER` rows, as far as a hash can tell."""
    rows = []
    for user, fields in hashes.items():
        row: dict[str, Any] = {}
        other = {}
        for field, text in sorted(fields.items()):
            value = meaning(field, text)
            if field in CACHED and CACHED[field].dtype != pl.String:
                row[field] = value if isinstance(value, int) else None
            elif field in CACHED:
                row[field] = json_text(value) if isinstance(value, list) else None if CACHED[field].is_json else value
            elif field.startswith(FRAMEWORK_PREFIX) and isinstance(value, list):
                other[field.removeprefix(FRAMEWORK_PREFIX)] = value
        name = " ".join(filter(None, (row.get("firstname"), row.get("lastname")))) or None
        rows.append(row | {"userid": user, "username": name, "framework_other": json_text(other)})
    users = pl.DataFrame(rows, USER)
    return users.with_columns(tokens(users["userid"]))

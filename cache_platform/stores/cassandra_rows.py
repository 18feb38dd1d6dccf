"""From the driver's answers to polars frames, with as few Python objects alive at once as can be.

A scan's client spends most of its time making and freeing an object for each cell. So text stays bytes until polars has
it, and a page is decoded a little at a time, in memory that the processor's cache still holds.
"""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, ClassVar

import polars as pl
from cassandra import type_codes
from cassandra.cqltypes import BytesType
from cassandra.protocol import LazyProtocolHandler, ResultMessage

from cache_platform.frames import from_rows

CELLS_AT_ONCE = 7000
Row = tuple[Any, ...]

_LazyResult = LazyProtocolHandler.message_types_by_opcode[ResultMessage.opcode]


class _Result(_LazyResult):  # type: ignore[misc, valid-type]
    type_codes = ResultMessage.type_codes | dict.fromkeys((type_codes.VarcharType, type_codes.AsciiType), BytesType)


class Handler(LazyProtocolHandler):  # type: ignore[misc]
    """Makes a session give each page as an iterator of rows, with text as bytes."""

    message_types_by_opcode: ClassVar = LazyProtocolHandler.message_types_by_opcode | {ResultMessage.opcode: _Result}


def frame_of(rows: Iterable[Row], schema: Mapping[str, Any]) -> pl.DataFrame:
    """Its text is still bytes, for the caller to cast when it has many rows."""
    as_sent = {name: pl.Binary if dtype == pl.String else dtype for name, dtype in schema.items()}
    rows, at_once = iter(rows), CELLS_AT_ONCE // len(schema) + 1
    frame = from_rows(list(islice(rows, at_once)), as_sent)
    while some := list(islice(rows, at_once)):
        frame.vstack(from_rows(some, as_sent), in_place=True)
    return frame

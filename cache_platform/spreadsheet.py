"""CSV that opens safely in a spreadsheet: RFC 4180, UTF-8 with a mark that Excel needs, and no text that runs."""

import io
import re

import polars as pl
import polars.selectors as cs

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def defused(frame: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe goes before each text that a spreadsheet would run as a formula."""
    risky = frame.select(cs.string().str.contains(_FORMULA).any())
    return frame.with_columns(frame[name].str.replace(_FORMULA, "'${1}") for name in risky.columns if risky[name][0])


def csv_bytes(cells: pl.DataFrame, header: bool = True) -> bytes:
    """The cells must have been `defused`. The headings are here."""
    data = io.BytesIO()
    cells = cells.rename({name: f"'{name}" for name in cells.columns if re.match(_FORMULA, name)})
    cells.write_csv(data, include_bom=header, include_header=header, line_terminator="\r\n")
    return data.getvalue()

"""Reading the files that people bring: lines, and tables as spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from cache_platform.errors import PlatformError

MAX_LINE = 4 * 2**20
HEADER_WITHIN = 30  # lines
_SEPARATORS = ",;\t|"
_NO_DATA = re.compile(r"[-+]*|\(\d+ rows\)")  # an empty row, or cqlsh's rule and count
_UNDECODED = re.compile("[\udc80-\udcff]")
_ID_HEADINGS = ("userid", "useruuid", "id", "identifier")
Row = tuple[int, list[str] | None]  # its line, and its cells unless their quoting is broken

csv.field_size_limit(MAX_LINE)


class UnreadableError(PlatformError):
    """Nothing from this line on can be trusted."""


def lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise UnreadableError(f"{path.name}, line {number}: longer than {MAX_LINE // 2**20} MiB.")
                if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                    raise UnreadableError(
                        f"{path.name} is not UTF-8 text, at line {number}. Save or export it as UTF-8."
                    )
                yield line
    except OSError as error:
        raise PlatformError(f"Cannot read {path}: {error.strerror}.") from None


def plain(heading: str) -> str:
    """A heading without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", heading).lower()


def table(path: Path, key_headings: Collection[str]) -> tuple[list[str], Iterator[Row]] | None:
    """The header and the numbered rows below it, or None if no early line has one of these headings."""
    rest = lines(path)
    for skipped, line in enumerate(islice(rest, HEADER_WITHIN)):
        separator = max(_SEPARATORS, key=line.count)
        header = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
        if any(plain(cell) in key_headings for cell in header):
            return header, _rows(path, rest, separator, header, skipped + 1)
    return None


def ids(path: Path) -> list[str]:
    """Ids: one a line, all on one line, or in a column headed `userid` or `id`."""
    if found := table(path, _ID_HEADINGS):
        headings = [plain(cell) for cell in found[0]]
        column = headings.index(next(name for name in _ID_HEADINGS if name in headings))
        rows = []
        for number, cells in found[1]:
            if cells is None:
                raise PlatformError(f"{path.name}, line {number}: broken quoting.")
            rows.append((number, cells[column : column + 1]))
    else:
        split = ((n, re.split(f"[{_SEPARATORS}]", line)) for n, line in enumerate(lines(path), 1))
        rows = [(n, kept) for n, cells in split if (kept := [c for cell in cells if (c := cell.strip().strip("\"'"))])]
    rows = [(number, cells) for number, cells in rows if any(cells) and not cells[0].startswith(("#", "```"))]
    for number, cells in rows:
        if (len(cells) > 1 and len(rows) > 1) or any(re.search(r"\s", cell) for cell in cells):
            raise PlatformError(
                f"{path.name}, line {number}: not an id. Put one id on each line, or head their column `userid`."
            )
    if not rows:
        raise PlatformError(f"{path.name} holds no ids.")
    return list(dict.fromkeys(chain.from_iterable(cells for _, cells in rows)))


def _standard(line: str, separator: str) -> str:
    """cqlsh escapes a quote with a backslash, where everyone else doubles it."""
    if not re.search(r'\\"(?!")', line):
        return line
    try:
        cells = next(csv.reader([line], delimiter=separator, escapechar="\\", strict=True))
    except csv.Error:
        return line
    return separator.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def _rows(path: Path, rest: Iterator[str], separator: str, header: list[str], skipped: int) -> Iterator[Row]:
    reader = csv.reader(
        (_standard(line, separator) for line in rest), delimiter=separator, skipinitialspace=True, strict=True
    )
    while True:
        number = skipped + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            if skipped + reader.line_num > number:  # an open quote has taken other lines with it
                raise UnreadableError(f"{path.name}, from line {number} on: broken quoting ({error}).") from None
            yield number, None
        else:
            # Joined exports repeat their header.
            if not _NO_DATA.fullmatch("".join(cells)) and cells != header:
                yield number, cells

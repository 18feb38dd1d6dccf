"""The first fill of a cache from an export, as a stream. A loaded value never replaces one that an event set."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from cache_platform import text_files
from cache_platform.content.entry import INHERITED, decode_properties, encode
from cache_platform.content.events import Change, Changes
from cache_platform.content.properties import Properties, make_typed
from cache_platform.content.store import EntryStore
from cache_platform.errors import PlatformError
from cache_platform.progress import counting
from cache_platform.stores.compaction import compact
from cache_platform.stores.redis import OURS
from cache_platform.streams.messages import BadMessageError, decoded

ENTRIES_AT_ONCE = 1000
DIALCODE_COLUMNS = "identifier channel publisher batchcode status generated_on published_on dialcode_index metadata"
Line = tuple[int, Properties | str]  # its number, and its properties or what is wrong with it


@dataclass
class Loaded:
    entries: int = 0
    unreadable_dates: int = 0
    bad_lines: int = 0
    examples: list[str] = field(default_factory=list)


def load(store: EntryStore, path: Path) -> Loaded:
    """Good lines are loaded, whatever their neighbours are. Loading the same file again is safe."""
    lines = _content(path) if store.kind == "content" else _dialcodes(path)
    store.make_ready()
    with store.loading().awaited():
        return _load(store, path, lines)


def _load(store: EntryStore, path: Path, lines: Iterator[Line]) -> Loaded:
    loaded, changes = Loaded(), Changes()
    ticket = store.ledger.take_ticket()
    try:
        with ExitStack() as at_any_end, counting("lines read") as advance:
            at_any_end.callback(store.flush)  # whatever the cache has got, the log must have too
            at_any_end.callback(store.merge, changes)  # the last lines, or again those whose merge was interrupted
            for number, line in lines:
                advance(1)
                if isinstance(line := _identified(line), str):
                    loaded.bad_lines += 1
                    loaded.examples = [*loaded.examples, f"line {number}: {line}"][:3]
                    if not loaded.entries and loaded.bad_lines >= 100:
                        break
                    continue
                loaded.entries += 1
                loaded.unreadable_dates += make_typed(line, store.with_dates)
                name, values = line["identifier"], {key: value for key, value in line.items() if value is not None}
                key = name if store.kind == "content" else name.upper()
                changes.setdefault(key, []).append(Change(encode(values), INHERITED, name, None))
                if loaded.entries % ENTRIES_AT_ONCE == 0:
                    store.merge(changes)
                    changes.clear()
    except text_files.UnreadableError as error:
        raise PlatformError(f"{error} Entries loaded before it: {loaded.entries:,}.") from None
    if not loaded.entries:
        raise PlatformError(f"{path.name} holds no {store.name}{''.join(f'; {e}' for e in loaded.examples[:1])}.")
    store.flush(loaded=ticket)
    compact(store.tables().log, store.ledger)
    return loaded


def _identified(line: Properties | str) -> Properties | str:
    if isinstance(line, str):
        return line
    name = line.get("identifier")
    return line if isinstance(name, str) and name and not name.startswith(OURS) else "no `identifier`"


def _content(path: Path) -> Iterator[Line]:
    """One JSON document a line, perhaps wrapped in the search index's `_source`."""
    for number, text in enumerate(text_files.lines(path), 1):
        if text := text.strip():
            try:
                document = decoded(text.encode(), decode_properties)
            except BadMessageError as error:
                yield number, f"{error} (each line must be one JSON object)"
            else:
                yield number, source if isinstance(source := document.get("_source"), dict) else document


def _dialcodes(path: Path) -> Iterator[Line]:
    if not (found := text_files.table(path, ["identifier"])):
        raise PlatformError(f"{path.name} has no header row with an `identifier` column. Export it WITH HEADER = true.")
    known = {text_files.plain(name): name for name in DIALCODE_COLUMNS.split()}
    names = [known.get(text_files.plain(heading), heading) for heading in found[0]]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise PlatformError(f"{path.name} has two columns named `{twice[0]}`.")
    return ((number, _dialcode(names, cells)) for number, cells in found[1])


def _dialcode(names: list[str], cells: list[str] | None) -> Properties | str:
    if cells is None:
        return "broken quoting"
    if any(cells[len(names) :]) or (len(cells) == 1 and len(names) > 1):
        return f"{len(cells)} cell(s) under {len(names)} headings"
    row: Properties = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell != "null"}
    for name in ("channel", "identifier"):
        if re.fullmatch(r"\d[.,]\d+E\+\d+", row.get(name, ""), re.IGNORECASE):
            return f"a spreadsheet has turned the {name} into the number {row[name]}; export the column as text"
    if re.fullmatch(r"[1-9]\d{15,}", row.get("channel", "")):
        return f"the channel {row['channel']} has lost its leading zero; export the column as text"
    if re.search(r'[\s"{}]', row.get("identifier", "")):
        return "the identifier is not a dial code"
    if index := row.get("dialcode_index"):
        # It is a double, so cqlsh writes 7 as 7.0, and a large one with an exponent. "1,000" could mean two things.
        if not re.fullmatch(r"\d{1,15}([.,]00?)?|\d(\.\d+)?[eE]\+?\d\d?", index):
            return f"dialcode_index {index[:30]} is not a plain whole number"
        row["dialcode_index"] = int(float(index.replace(",", ".")))
    return row

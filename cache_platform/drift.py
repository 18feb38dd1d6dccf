"""What a check finds, whichever cache it looks at, and how a difference is confirmed before it is reported."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO, Any, Literal, NamedTuple

import polars as pl
from upath import UPath

from cache_platform.progress import counting
from cache_platform.spreadsheet import csv_bytes, defused
from cache_platform.stores.folders import make_folder, storage_errors
from cache_platform.stores.spill import IdSet

FOLDER = "checks"
SAMPLE = 500  # ids from the table, and as many from the cache
_READ_AGAIN_AT = 25_000
_ROUNDS = 3

# `unverifiable` is listed, but is not drift: the API will not show that user.
Kind = Literal["missing", "stale", "orphan", "wrong_type", "mistyped", "unverifiable"]


class Difference(NamedTuple):
    where: Literal["cache", "table"]
    kind: Kind
    field: str = ""


class Seen(NamedTuple):
    """How one entry differs. `state` is a digest of all that was read, to tell a fault from a change in flight."""

    differences: tuple[Difference, ...]
    state: int
    loses_a_value: bool = False  # whether mending it would take a value from the cache


Suspects = dict[str, Seen]


@dataclass
class Findings:
    compared: int = 0
    drifted: int = 0
    losing: int = 0
    table_is_empty: bool = False
    by_class: Counter[Difference] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)
    ids: IdSet = field(default_factory=IdSet)
    file: UPath | None = None

    @property
    def completeness(self) -> float:
        """The share of entries that are right."""
        return 1 - self.drifted / max(self.compared, self.drifted, 1)


def confirmed(
    first_reading: Iterable[tuple[int, Suspects]],
    compare: Callable[[Sequence[str]], Suspects],
    wait: Callable[[], bool],
    root: UPath,
    name: str,
) -> Findings:
    """Report an entry only if it reads just the same once `wait` says that the log has caught up."""
    findings, worth_waiting = Findings(), True
    listing: IO[Any] | None = None

    def read_again(suspects: Suspects) -> None:
        nonlocal worth_waiting
        for _ in range(_ROUNDS):
            if not suspects:
                return
            worth_waiting = worth_waiting and wait()
            again = compare(list(suspects))
            report({key: seen for key, seen in again.items() if seen == suspects[key]})
            suspects = {key: seen for key, seen in again.items() if seen != suspects[key]}

    def report(found: Suspects) -> None:
        nonlocal listing
        if not found:
            return
        drifted = [key for key, seen in found.items() if any(d.kind != "unverifiable" for d in seen.differences)]
        findings.drifted += len(drifted)
        findings.losing += sum(seen.loses_a_value for seen in found.values())
        findings.by_class.update(difference for seen in found.values() for difference in seen.differences)
        findings.examples = [*findings.examples, *drifted[:10]][:10]
        findings.ids.add(drifted)
        rows = [(key, *difference) for key, seen in found.items() for difference in seen.differences]
        frame = pl.DataFrame(rows, dict.fromkeys(("id", "where", "class", "field"), pl.String), orient="row")
        with storage_errors():
            if first := listing is None:
                stem = f"{name}-{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:4]}"
                findings.file = make_folder(root, FOLDER) / f"{stem}.csv"
            listing = listing or opened.enter_context(findings.file.open("wb"))  # type: ignore[union-attr]
            listing.write(csv_bytes(defused(frame.with_columns(pl.col("field").replace("", None))), header=first))

    with ExitStack() as opened, counting(f"{name} checked") as advance:
        held: Suspects = {}
        for compared, suspects in first_reading:
            findings.compared += compared
            advance(compared)
            held |= suspects
            if len(held) >= _READ_AGAIN_AT:
                read_again(held)
                held = {}
        read_again(held)
    return findings


def same(one: Any, other: Any) -> bool:
    """Equal as JSON: 1 is 1.0, but it is not true."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)

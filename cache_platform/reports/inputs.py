"""Builds the reports' input tables for all batches, from one scan of the enrolments and one of the attempts.

Cassandra keeps both by user, and a report wants them by batch. So each learner's profile, progress and scores are
worked out as they are read, set aside on disk by the batch's token, and then joined a piece at a time.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import polars as pl
from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.parallel import ahead, merged
from cache_platform.progress import counting
from cache_platform.reports import pieces, rules
from cache_platform.reports.columns import COLUMNS, PROFILE, Kind
from cache_platform.reports.courses import Batch, course_table
from cache_platform.stores.cassandra import LANES, SMALL_PAGE_ROWS
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import File, Table
from cache_platform.stores.ring import RING, Span, tokens
from cache_platform.stores.spill import set_aside
from cache_platform.users.tables import UserTables

_PAGE_ROWS = 5000  # fewer than of users, since a row grows with its course
_SPILL_BYTES = 24 * 2**20
_ORDER = ["token", "userid"]  # in each file, so that reading one piece skips the others
Made = TypeVar("Made")


def input_table(root: UPath, kind: Kind) -> Table:
    return Table(root, f"{kind}_exhaust_input", {name: dtype for name, (dtype, _) in COLUMNS[kind].items()})


def build(
    connections: Connections, batches: Sequence[Batch], kinds: Collection[Kind]
) -> dict[Kind, tuple[Table, Counter[str]]]:
    """Replace these kinds' tables. Returns each as this call left it, whatever other runs commit, with its counts."""
    users = UserTables(connections.root)
    if users.is_empty:
        raise PlatformError("There is no user table yet. Run `cache-platform rebuild` first.")
    courses = {batch.course_id: batch.course for batch in batches}
    leaves = _pairs("leaf", {name: course.leaves for name, course in courses.items()})
    assessments = _pairs("content_id", {name: course.assessments for name, course in courses.items()})
    tables = {kind: input_table(connections.root, kind) for kind in kinds}
    staged: dict[Kind, list[File]] = {kind: [] for kind in kinds}

    with tempfile.TemporaryDirectory(prefix="cache-platform-inputs-") as folder:
        enrolments = _Spill(Path(folder, "enrolments"))
        attempts: dict[Kind, _Spill] = {kind: _Spill(Path(folder, kind)) for kind in kinds if kind != "userinfo"}
        active = _scan_enrolments(connections, users, leaves if "progress" in kinds else None, enrolments)
        if attempts:
            _scan_attempts(connections, assessments, attempts)
        for spill in (spills := [enrolments, *attempts.values()]):
            spill.finish()

        def join(piece: pl.Expr) -> None:
            for kind, table in tables.items():
                rows = enrolments.scan().filter(piece)
                if kind in attempts:
                    rows = rows.join(attempts[kind].scan().filter(piece).drop("token"), on=rules.LEARNER, how="left")
                if len(made := rows.select(table.schema.names()).sort(_ORDER).collect()):
                    staged[kind].append(table.stage(made))

        groups = pieces.groups(pl.concat(spill.scan().select(_ORDER) for spill in spills))
        list(ahead(join, (piece for group in groups for piece in group.pieces), threads=2))

    for kind, table in tables.items():
        table.commit(staged[kind], mode="overwrite")
    return {kind: (table, _counts(table, active)) for kind, table in tables.items()}


class _Spill:
    """Rows set aside on disk, to be read back by the batch's token and by user."""

    def __init__(self, prefix: Path) -> None:
        self._prefix, self._files, self._held = prefix, list[Path](), list[pl.DataFrame]()

    def add(self, frame: pl.DataFrame) -> None:
        self._held.append(frame)
        if sum(held.estimated_size() for held in self._held) > _SPILL_BYTES:
            self.finish()

    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._files, glob=False)

    def finish(self) -> None:
        """Write the rows that are still held."""
        if not self._held:
            return
        rows, self._held = pl.concat(self._held), []
        batches = rows["batchid"].unique()
        # Not `replace_strict`: where there are no rows, it gives text whatever type is asked for.
        rows = rows.join(pl.DataFrame([batches, tokens(batches)]), on="batchid", how="left").sort(_ORDER)
        path = self._prefix.with_suffix(f".{len(self._files)}.parquet")
        self._files.append(set_aside(rows, path, row_group_size=10_000))


def _scanned(
    frames: Callable[[Span], Iterator[pl.DataFrame]], what: str, work: Callable[[pl.DataFrame], Made]
) -> Iterator[Made]:
    def lane(span: Span) -> Iterator[tuple[int, Made]]:
        return ((len(rows), work(rows)) for rows in frames(span))

    with counting(f"{what} read") as advance:
        for rows, made in merged([lane(span) for span in RING.split(LANES)]):
            advance(rows)
            yield made


def _scan_enrolments(connections: Connections, users: UserTables, leaves: pl.DataFrame | None, into: _Spill) -> int:
    """Returns how many enrolments should have a row, counted apart from the joins that make the rows."""
    columns = rules.RAW_ENROLMENT | ({} if leaves is None else rules.RAW_PROGRESS)
    table, active = course_table(connections, "user_enrolments", columns, *rules.LEARNER, "active"), 0

    def work(raw: pl.DataFrame) -> tuple[int, pl.DataFrame]:
        # These learners are neighbours on the ring, so their profiles are in one small part of the user table.
        return raw.select(rules.is_counted.sum()).item(), _with_profiles(rules.enrolments(raw, leaves), users)

    for counted, made in _scanned(partial(table.groups, by=rules.LEARNER, page_rows=_PAGE_ROWS), "enrolments", work):
        active += counted
        into.add(made)
    return active


def _scan_attempts(connections: Connections, assessments: pl.DataFrame, into: dict[Kind, _Spill]) -> None:
    columns = rules.RAW_ATTEMPT | (rules.RAW_SCORE if "progress" in into else {})
    columns |= {"question": pl.String} if "response" in into else {}
    table = course_table(connections, "assessment_aggregator", columns, *rules.ATTEMPT_KEY, "content_id", "attempt_id")

    def work(raw: pl.DataFrame) -> list[pl.DataFrame]:
        raw = raw.rename(rules.ATTEMPT_KEY)
        return [rules.scores(raw, assessments) if kind == "progress" else rules.responses(raw) for kind in into]

    page_rows = SMALL_PAGE_ROWS if "response" in into else _PAGE_ROWS  # questions make a row large
    for made in _scanned(partial(table.groups, by=rules.ATTEMPT_KEY, page_rows=page_rows), "attempts", work):
        for spill, rows in zip(into.values(), made, strict=True):
            spill.add(rows)


def _with_profiles(enrolments: pl.DataFrame, users: UserTables) -> pl.DataFrame:
    profiles = users.users_among(enrolments["userid"], "rootorgid", *PROFILE).with_columns(has_profile=True)
    joined = enrolments.join(profiles, on="userid", how="left")
    return joined.with_columns(pl.col("has_profile").fill_null(False))


def _pairs(name: str, by_course: dict[str, frozenset[str]]) -> pl.DataFrame:
    rows = [(course, item) for course, items in by_course.items() for item in items]
    return pl.DataFrame(rows, {"courseid": pl.String, name: pl.String}, orient="row")


def _counts(table: Table, active: int) -> Counter[str]:
    counts = Counter(rows=table.rows, active_enrolments=active)
    for file in table.files:  # no enrolment is in two files
        learners = table.scan(files=[file]).select(*rules.LEARNER, "has_profile").unique().collect()
        counts.update(enrolments=len(learners), without_profile=len(learners) - int(learners["has_profile"].sum()))
    return counts

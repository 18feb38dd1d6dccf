"""Builds the reports' input tables for all batches, from one scan of the enrolments and one of the attempts.

Cassandra keeps both by user, and a report wants them by batch. So they are first set aside on disk, sorted by the
batch's token, and then joined one span of batches at a time.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import polars as pl
from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.parallel import ahead, merged
from cache_platform.progress import counting
from cache_platform.reports import rules
from cache_platform.reports.columns import COLUMNS, PROFILE, Kind
from cache_platform.reports.courses import Batch, course_table
from cache_platform.stores.cassandra import LANES, TableReader
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import File, Table
from cache_platform.stores.ring import RING, Span, tokens
from cache_platform.users.tables import UserTables

ROWS_AT_ONCE = 300_000
_SPILL_BYTES = 24 * 2**20


def input_table(root: UPath, kind: Kind) -> Table:
    return Table(root, f"{kind}_exhaust_input", {name: dtype for name, (dtype, _) in COLUMNS[kind].items()})


def spans_for(rows: int) -> list[Span]:
    return RING.split(rows // ROWS_AT_ONCE + 1)


def build(connections: Connections, batches: Sequence[Batch], kinds: Collection[Kind]) -> dict[Kind, Counter[str]]:
    """Replace these kinds' tables, and return the counts for each."""
    users = UserTables(connections.root)
    if not users.ticket:
        raise PlatformError("There is no user table yet. Run `cache-platform rebuild` first.")
    courses = {batch.course_id: batch.course for batch in batches}
    leaves = _pairs("leaf", {name: course.leaves for name, course in courses.items()})
    assessments = _pairs("content_id", {name: course.assessments for name, course in courses.items()})
    tables = {kind: input_table(connections.root, kind) for kind in kinds}
    staged: dict[Kind, list[File]] = {kind: [] for kind in kinds}

    with tempfile.TemporaryDirectory(prefix="cache-platform-inputs-") as folder:
        enrolments, scores, responses = (_Spill(Path(folder, name)) for name in ("enrolments", "scores", "responses"))
        active = _scan_enrolments(connections, leaves if "progress" in kinds else None, enrolments)
        if "progress" in kinds or "response" in kinds:
            _scan_attempts(
                connections, scores if "progress" in kinds else None, responses if "response" in kinds else None
            )
        for spill in (enrolments, scores, responses):
            spill.finish()

        def join(span: Span) -> None:
            learners = _with_profiles(enrolments.scan(span).collect(), users).lazy()
            for kind, table in tables.items():
                rows = learners
                if kind == "progress":
                    rows = rows.join(rules.scores(scores.scan(span), assessments), on=rules.LEARNER, how="left")
                elif kind == "response":
                    rows = rows.join(responses.scan(span).drop("token"), on=rules.LEARNER, how="left")
                if len(made := rows.select(table.schema.names()).sort("token").collect()):
                    staged[kind].append(table.stage(made))

        list(ahead(join, spans_for(enrolments.rows + max(scores.rows // 4, responses.rows)), threads=2))

    for kind, table in tables.items():
        table.commit(staged[kind], mode="overwrite")
    return {kind: _counts(table, active) for kind, table in tables.items()}


class _Spill:
    """Rows set aside on disk, to be read back by span of the batch's token."""

    def __init__(self, prefix: Path) -> None:
        self._prefix, self._files, self._held = prefix, list[Path](), list[pl.DataFrame]()
        self.rows = 0

    def add(self, frame: pl.DataFrame) -> None:
        self.rows += len(frame)
        self._held.append(frame)
        if sum(held.estimated_size() for held in self._held) > _SPILL_BYTES:
            self.finish()

    def scan(self, span: Span) -> pl.LazyFrame:
        return pl.scan_parquet(self._files, glob=False).filter(span.holds)

    def finish(self) -> None:
        """Write the rows that are still held."""
        if not self._held:
            return
        rows, self._held = pl.concat(self._held), []
        batches = rows.select(pl.col("batchid").unique())
        rows = rows.join(batches.with_columns(tokens(batches["batchid"])), on="batchid").sort("token")
        self._files.append(self._prefix.with_suffix(f".{len(self._files)}.parquet"))
        rows.write_parquet(self._files[-1], compression="lz4", row_group_size=10_000)


def _scanned(
    table: TableReader, what: str, page_rows: int, work: Callable[[pl.DataFrame], tuple[pl.DataFrame, ...]]
) -> Iterator[tuple[pl.DataFrame, ...]]:
    def lane(span: Span) -> Iterator[tuple[int, tuple[pl.DataFrame, ...]]]:
        return ((len(page), work(page)) for page in table.pages(span, page_rows))

    with counting(f"{what} read") as advance:
        for rows, results in merged([lane(span) for span in RING.split(LANES)]):
            advance(rows)
            yield results


def _scan_enrolments(connections: Connections, leaves: pl.DataFrame | None, into: _Spill) -> int:
    """Returns how many enrolments should have a row, counted apart from the joins that make the rows."""
    columns = rules.RAW_ENROLMENT | ({} if leaves is None else rules.RAW_PROGRESS)
    table, active = course_table(connections, "user_enrolments", columns, *rules.LEARNER, "active"), 0
    for page, made in _scanned(table, "enrolments", 5000, lambda page: (page, rules.enrolments(page, leaves))):
        active += page.select(rules.is_counted.sum()).item()
        into.add(made)
    return active


def _scan_attempts(connections: Connections, scores: _Spill | None, responses: _Spill | None) -> None:
    columns = rules.RAW_ATTEMPT | (rules.RAW_SCORE if scores else {}) | ({"question": pl.String} if responses else {})
    table = course_table(connections, "assessment_aggregator", columns, *rules.ATTEMPT_KEY, "content_id", "attempt_id")

    def work(page: pl.DataFrame) -> tuple[pl.DataFrame, ...]:
        page = page.rename(rules.ATTEMPT_KEY)
        return page.drop("question", strict=False), rules.responses(page) if responses else page

    for made in _scanned(table, "attempts", 1000 if responses else 5000, work):  # questions make a row large
        for spill, rows in zip((scores, responses), made, strict=True):
            if spill:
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
    for file in table.files:  # no batch is in two files
        learners = table.scan(files=[file]).select(*rules.LEARNER, "has_profile").unique().collect()
        counts.update(enrolments=len(learners), without_profile=len(learners) - int(learners["has_profile"].sum()))
    return counts

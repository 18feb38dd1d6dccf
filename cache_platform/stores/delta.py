"""Delta Lake tables. polars writes the Parquet files and deltalake commits them, so many files can land at once."""

import io
import json
import math
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

import polars as pl
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction
from tenacity import retry, retry_if_exception_type, stop_after_attempt
from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.stores.folders import ConflictError, make_folder, remove_older, storage_errors, to_disk
from cache_platform.stores.ring import RING, Span

FORMAT = 1
PIECE_ROWS = 30_000  # how much of a table is in memory at once, per thread
PIECE_BYTES = 8 * 2**20  # the same, for tables of large rows, as compressed on disk
_FORMAT_KEY = "cachePlatform.format"
# Statistics go into `_delta_log`, which outlives the rows, so only columns of numbers get any.
_INDEXED = ("token", "ticket")


# For work that takes a new snapshot each time it is called.
retried_on_conflict = retry(retry=retry_if_exception_type(ConflictError), stop=stop_after_attempt(3), reraise=True)


class File(NamedTuple):
    name: str
    size: int
    rows: int
    lowest: dict[str, int]
    highest: dict[str, int]

    @property
    def span(self) -> Span:
        return Span(self.lowest["token"] - 1, self.highest["token"]) if "token" in self.lowest else RING


class Table:
    """A snapshot of one table, as of its first use or its last commit. One that does not exist yet reads as empty."""

    def __init__(self, root: UPath, name: str, schema: Mapping[str, Any], needed: pl.Expr | None = None) -> None:
        """Among any rows of a log, `needed` marks those that a reader may still need, whatever other rows it has."""
        self.root, self.name, self.folder, self.schema = root, name, root / name, pl.Schema(schema)
        self._needed = needed
        self._delta: DeltaTable | None = None
        self._files: list[File] | None = None

    @property
    def files(self) -> list[File]:
        if self._files is None:
            delta = self._open()
            with storage_errors():
                actions = pl.DataFrame(delta.get_add_actions(flatten=True)).to_dicts() if delta else []
            self._files = [
                File(a["path"], a["size_bytes"], a["num_records"], _statistics(a, "min"), _statistics(a, "max"))
                for a in actions
            ]
        return self._files

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def highest(self, column: str) -> int:
        return max((file.highest.get(column, 0) for file in self.files), default=0)

    def mark(self, name: str) -> int:
        """The number that the latest commit to carry this mark gave it, or 0."""
        delta = self._open()
        return (delta and delta.transaction_version(name)) or 0

    def scan(self, span: Span = RING, files: Sequence[File] | None = None) -> pl.LazyFrame:
        files = self.files if files is None else files
        paths = [str(self.folder / f.name) for f in files if f.span.after < span.last and span.after < f.span.last]
        if not paths:
            return self._no_rows
        # A file from before a column was added lacks it.
        rows = pl.scan_parquet(paths, schema=self.schema, glob=False, missing_columns="insert", extra_columns="ignore")
        return rows if span == RING else rows.filter(span.holds)

    def without_superseded(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """An id's versions share a token, so no span parts them: a busy id's would all be in memory at once."""
        return rows if self._needed is None else rows.filter(self._needed)

    def stage(self, frame: pl.DataFrame) -> File:
        """Write a file that no reader sees until it is committed."""
        frame = frame[self.schema.names()].cast(self.schema)
        indexed = frame.select(name for name in _INDEXED if name in self.schema and len(frame))
        name, data = f"{uuid.uuid4()}.parquet", io.BytesIO()
        frame.write_parquet(data, compression="snappy", row_group_size=PIECE_ROWS // 3)
        with storage_errors():
            size = (make_folder(self.root, self.name) / name).write_bytes(data.getvalue())
            to_disk(self.folder / name, self.folder)
        lowest, highest = ({c.name: int(end(c)) for c in indexed} for end in (pl.Series.min, pl.Series.max))  # type: ignore[arg-type]
        return File(name, size, len(frame), lowest, highest)

    def discard(self, staged: Iterable[File]) -> None:
        """Those that have been committed after all stay."""
        for name in {file.name for file in staged} - {file.name for file in self.files}:
            (self.folder / name).unlink(missing_ok=True)

    def append(self, frame: pl.DataFrame, **marks: int) -> None:
        if len(frame) and "token" in self.schema:
            frame = self.without_superseded(frame.lazy()).sort("token").collect()
        if len(frame) or marks:
            self.commit([self.stage(frame)] if len(frame) else [], marks=marks)

    def replace(self, frames: Iterable[pl.DataFrame], **marks: int) -> None:
        self.commit([self.stage(frame) for frame in frames if len(frame)], mode="overwrite", marks=marks)

    def commit(
        self,
        added: Sequence[File],
        removed: Sequence[File] = (),
        mode: Literal["append", "overwrite"] = "append",
        marks: Mapping[str, int] | None = None,
    ) -> None:
        now = time.time_ns() // 10**6
        actions: list[AddAction | RemoveAction] = [AddAction(f.name, f.size, {}, now, True, _json(f)) for f in added]
        actions += [RemoveAction(f.name, True, now) for f in removed]
        schema = Schema.from_arrow(self.schema)
        marked = CommitProperties(app_transactions=[Transaction(*mark) for mark in (marks or {}).items()])
        # Rows that are only added depend on nothing that was read, so they go on top of whatever has been committed.
        blind = mode == "append" and not removed

        def attempt() -> None:
            with storage_errors():
                delta = self._delta = self._open() or self._create(schema)
                if blind:
                    delta.update_incremental()
                first, known = delta.version(), {field.name for field in delta.schema().fields}
                if new := [field for field in schema.fields if field.name not in known]:
                    delta.alter.add_columns(new)
                delta.create_write_transaction(actions, mode, delta.schema(), commit_properties=marked)
                delta.update_incremental()
                self._log_to_disk(first, delta.version())

        (retried_on_conflict(attempt) if blind else attempt)()
        self._files = None

    def rewrite(self, files: Sequence[File], change: Callable[[pl.LazyFrame], pl.LazyFrame]) -> None:
        """Replace these files by their changed rows, an aligned span at a time. Rows appended meanwhile stay."""
        if not files:
            return
        if "token" in self.schema:
            around = Span(min(file.span.after for file in files), max(file.span.last for file in files)).aligned
            spans = around.split(2 ** math.ceil(math.log2(max(pieces_in(files), 1))))
            pieces = (change(self.scan(span, files)).sort("token").collect() for span in spans)
            self.commit([self.stage(piece) for piece in pieces if len(piece)], files)
        else:
            self.commit([self.stage(change(self.scan(files=files)).collect())], files)

    @retried_on_conflict
    def vacuum(self, before: datetime) -> int:
        """Delete the files, committed or not, that the table has not needed since this time. Returns how many."""
        self._delta = self._files = None
        with storage_errors():
            if not (delta := self._open()):  # a first run, killed before its commit, leaves files and no table
                return remove_older(self.folder.glob("*.parquet"), before.timestamp())
            hours = max(round((time.time() - before.timestamp()) / 3600), 0)
            first = delta.version()
            deleted = delta.vacuum(hours, dry_run=False, enforce_retention_duration=False, full=True)
            delta.create_checkpoint()  # only commits before one can go, and one is made unasked at each hundredth
            self._log_to_disk(first, delta.version())
            delta.cleanup_metadata()
            return len(deleted)

    @cached_property
    def _no_rows(self) -> pl.LazyFrame:
        return pl.LazyFrame(schema=self.schema)

    def _log_to_disk(self, first: int, last: int) -> None:
        """deltalake syncs nothing. A commit that a power cut has left empty counts as never made."""
        names = [f"{n:020}.{kind}" for n in range(first, last + 1) for kind in ("json", "checkpoint.parquet")]
        log = self.folder / "_delta_log"
        to_disk(*(log / name for name in (*names, "_last_checkpoint")), log)

    def _open(self) -> DeltaTable | None:
        if self._delta is None:
            with storage_errors(f"table {self.name}: "):
                try:
                    if (self.folder / "_delta_log").exists():  # opening a table would make its folder
                        self._delta = DeltaTable(str(self.folder))
                except TableNotFoundError:
                    return None
            if self._delta and int(self._delta.metadata().configuration.get(_FORMAT_KEY, FORMAT)) > FORMAT:
                raise PlatformError(f"Table {self.name} was written by a newer cache-platform. Upgrade this one.")
        return self._delta

    def _create(self, schema: Schema) -> DeltaTable:
        configuration = {
            _FORMAT_KEY: str(FORMAT),
            "delta.dataSkippingStatsColumns": ",".join(name for name in _INDEXED if name in self.schema) or None,
            # A log gets thousands of commits a day, and whoever opens it reads all that it remembers.
            "delta.logRetentionDuration": "interval 1 days",
            "delta.deletedFileRetentionDuration": "interval 6 hours",
        }
        return DeltaTable.create(
            str(make_folder(self.root, self.name)),
            schema,
            mode="ignore",
            configuration={key: value for key, value in configuration.items() if value},
            raise_if_key_not_exists=False,
        )


def is_latest(id_column: str) -> pl.Expr:
    return pl.col("ticket") == pl.col("ticket").max().over(id_column)


def pieces_in(files: Sequence[File]) -> float:
    return max(sum(file.rows for file in files) / PIECE_ROWS, sum(file.size for file in files) / PIECE_BYTES)


def spans_of(files: Sequence[File], within: Span = RING) -> list[Span]:
    """`within`, cut so that each part holds about one piece of these files' rows."""
    return within.split(max(math.ceil(pieces_in(files) * within.share), 1))


def _statistics(action: dict[str, Any], end: str) -> dict[str, int]:
    return {name: value for name in _INDEXED if (value := action.get(f"{end}.{name}")) is not None}


def _json(file: File) -> str:
    return json.dumps({"numRecords": file.rows, "minValues": file.lowest, "maxValues": file.highest, "nullCount": {}})

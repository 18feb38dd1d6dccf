"""What is too large for memory waits in a temporary folder."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from cache_platform.errors import writing_to
from cache_platform.stores.delta import PIECE_ROWS
from cache_platform.stores.ring import RING, Span, tokens

_IDS_PER_FILE = 250_000


def set_aside(rows: pl.DataFrame, path: Path, row_group_size: int | None = None) -> Path:
    data = io.BytesIO()  # polars would report a full disk as a malformed file
    rows.write_parquet(data, compression="lz4", row_group_size=row_group_size)
    with writing_to():
        path.write_bytes(data.getbuffer())
    return path


class IdSet:
    """Ids to read back a span of the ring at a time."""

    def __init__(self, chunks: Iterable[list[str]] = ()) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="cache-platform-ids-")
        self._files: list[Path] = []
        self._held = pl.DataFrame(schema={"id": pl.String, "token": pl.Int64})
        self.added = 0
        for chunk in chunks:
            self.add(chunk)

    def close(self) -> None:
        self._folder.cleanup()

    def add(self, ids: list[str]) -> None:
        new = pl.Series("id", ids, pl.String)
        self._held.vstack(pl.DataFrame([new, tokens(new)]), in_place=True)
        self.added += len(ids)
        if len(self._held) >= _IDS_PER_FILE:
            path = Path(self._folder.name, f"{len(self._files)}.parquet")
            self._files.append(set_aside(self._held.sort("token"), path, row_group_size=2500))
            self._held = self._held.clear()

    def between(self, span: Span) -> pl.Series:
        spilt = [pl.scan_parquet(self._files, glob=False)] if self._files else []
        ids = pl.concat([self._held.lazy(), *spilt]).filter(span.holds)
        return ids.select(pl.col("id").unique()).collect().to_series()

    def spans(self, within: Span = RING) -> list[Span]:
        return within.split(int(self.added * within.share) // PIECE_ROWS + 1)

    def __iter__(self) -> Iterator[list[str]]:
        """The distinct ids, in chunks."""
        return (ids for span in self.spans() if (ids := self.between(span).to_list()))

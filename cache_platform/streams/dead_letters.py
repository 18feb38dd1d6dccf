"""Messages that could not be applied, kept whole with their reasons.

They may name people, so they are plain Parquet files that expire, and not a table with old versions.
"""

import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from operator import attrgetter

import polars as pl
from upath import UPath

from cache_platform.stores.folders import make_folder, storage_errors, written_whole
from cache_platform.streams.messages import DeadLetter

FOLDER = "dead_letters"
_PLACE = ["topic", "partition", "offset", "timestamp"]  # a topic that is made again repeats its offsets
place = attrgetter(*_PLACE)
SCHEMA = dict(zip(DeadLetter._fields, (pl.String, pl.Int32, pl.Int64, pl.Int64, pl.Binary, pl.String), strict=True))


class DeadLetters:
    def __init__(self, root: UPath, stream: str) -> None:
        self._root, self._stream = root, stream

    def add(self, letters: Sequence[DeadLetter], name: str | None = None) -> None:
        if not letters:
            return
        path = make_folder(self._root, FOLDER, self._stream) / (
            name or f"{_stamp(datetime.now(UTC))}-{uuid.uuid4()}.parquet"
        )
        with storage_errors(), written_whole(path) as file:
            pl.DataFrame(letters, SCHEMA, orient="row").write_parquet(file, statistics=False)

    def listing(self) -> pl.DataFrame:
        """Place and reason of each, without the message. One that was consumed twice is listed once."""
        files = [str(file) for file in self._files("*.parquet")]
        letters = pl.scan_parquet(files, glob=False) if files else pl.LazyFrame(schema=SCHEMA)
        return letters.drop("value").unique(_PLACE, keep="last").sort(_PLACE).collect()

    def by_file(self) -> Iterator[tuple[str, list[DeadLetter]]]:
        for file in self._files("*.parquet"):
            yield file.name, [DeadLetter(*row) for row in pl.read_parquet(file.read_bytes()).rows()]

    def keep_only(self, name: str, letters: Sequence[DeadLetter]) -> None:
        """Replace one file's letters. It keeps its name, and so its expiry."""
        if letters:
            self.add(letters, name)
        else:
            (self._root / FOLDER / self._stream / name).unlink(missing_ok=True)

    def expire(self, before: datetime) -> int:
        old = [file for file in self._files("*") if file.name < _stamp(before)]
        for file in old:
            file.unlink(missing_ok=True)
        return len(old)

    def _files(self, pattern: str) -> list[UPath]:
        return sorted((self._root / FOLDER / self._stream).glob(pattern))


def _stamp(time: datetime) -> str:
    return f"{time:%Y%m%dT%H%M%S}"

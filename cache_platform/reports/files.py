"""Makes report files. One batch's trouble fails that batch alone, and leaves no part of a file."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import polars as pl
from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.parallel import ahead
from cache_platform.progress import counting
from cache_platform.reports import inputs
from cache_platform.reports.cipher import decrypted
from cache_platform.reports.columns import Kind
from cache_platform.reports.consent import consents_to, with_consent
from cache_platform.reports.courses import Batch
from cache_platform.reports.layouts import CONTACTS, Layout
from cache_platform.settings import Settings
from cache_platform.spreadsheet import csv_bytes, defused
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import write_whole
from cache_platform.stores.http import path_segment
from cache_platform.stores.ring import Span, selecting, token

FOLDER = "reports"
_BATCH = ["batchid", "courseid"]


class Request(NamedTuple):
    kind: Kind
    org: str | None  # None: each course's own
    out: UPath

    def is_own(self, batch: Batch) -> bool:
        return self.org in (None, batch.course.channel)


class Made(NamedTuple):
    batch: str
    path: str
    rows: int
    without_profile: int
    left_out: dict[str, int]  # learners, by reason


class Failed(NamedTuple):
    batch: str
    reason: str


def chosen(request: Request, known: Sequence[Batch], typed: Sequence[str] | None) -> tuple[list[Batch], list[Failed]]:
    """The batches that can have this report, and why each other cannot. No ids means all."""
    by_id: dict[str, list[Batch]] = {}
    for batch in known:
        by_id.setdefault(batch.id, []).append(batch)
    ids = by_id if typed is None else dict.fromkeys(map(_bare, typed))
    verdicts = {batch: _refusal(request, by_id.get(batch, [])) for batch in ids}
    return (
        [by_id[batch][0] for batch, refusal in verdicts.items() if not refusal],
        [Failed(batch, refusal) for batch, refusal in verdicts.items() if refusal],
    )


def make(connections: Connections, request: Request, batches: Sequence[Batch]) -> Iterator[Made | Failed]:
    table, org = inputs.input_table(connections.root, request.kind), request.org or ""

    def rows_of(some: Sequence[Batch]) -> pl.LazyFrame:
        narrow, wanted = selecting("batchid", [batch.id for batch in some])
        return table.scan(narrow).filter(wanted)

    def laid_out(span: Span) -> Iterator[Made | Failed]:
        if not (some := [batch for batch in batches if span.after < token(batch.id) <= span.last]):
            return iter(())
        rows = _of_batches(rows_of(some).collect(), request, some)
        if consents:
            rows = with_consent(connections, rows, org, consents)
        return _make_some(connections, request, some, rows)

    with ExitStack() as held:
        consents = None
        if request.kind == "userinfo":
            learners = rows_of(batches).select(pl.len()).collect(engine="streaming").item()
            consents = held.enter_context(consents_to(connections, org, learners))
        advance = held.enter_context(counting("reports made", len(batches)))
        # The next span's cells are worked out while this one's files are written.
        for result in chain.from_iterable(ahead(laid_out, inputs.spans_for(table.rows), threads=1)):
            advance(1)
            yield result


def _of_batches(rows: pl.DataFrame, request: Request, batches: list[Batch]) -> pl.DataFrame:
    asked = pl.DataFrame({"batchid": b.id, "courseid": b.course_id, "own": request.is_own(b)} for b in batches)
    own = rows[_BATCH].join(asked, on=_BATCH, how="left", maintain_order="left")["own"]  # and so copies no other column
    return rows.with_columns(own, left_out=pl.lit(None, pl.String)).drop_nulls("own")


def _make_some(
    connections: Connections, request: Request, batches: list[Batch], rows: pl.DataFrame
) -> Iterator[Made | Failed]:
    outsider = ~pl.col("own") & pl.col("rootorgid").ne_missing(request.org or "")
    rows = rows.with_columns(left_out=pl.when(outsider).then(pl.lit("not of this organisation")).otherwise("left_out"))
    layout = Layout(request.kind, batches, rows, connections.settings.time_zone.key)
    left_out: dict[str, dict[str, int]] = {batch.id: {} for batch in batches}
    for batch_id, reason, learners in (
        rows.drop_nulls("left_out").group_by("batchid", "left_out").agg(pl.col("userid").n_unique()).iter_rows()
    ):
        left_out[batch_id][reason] = learners
    unknown = Counter(
        rows.filter(~pl.col("has_profile"), pl.col("left_out").is_null()).unique(["batchid", "userid"])["batchid"]
    )

    def one(batch: Batch) -> Made | Failed:
        cells = layout.of(batch)
        try:
            return Made(
                batch.id,
                _write(connections.settings, request, batch, cells),
                len(cells),
                unknown[batch.id],
                left_out[batch.id],
            )
        except PlatformError as error:
            return Failed(batch.id, str(error))

    return ahead(one, batches, threads=2)


def _bare(typed: str) -> str:
    text = typed.strip()
    return text[len("batchid_") :].strip() if text.lower().startswith("batchid_") else text


def _refusal(request: Request, found: list[Batch]) -> str | None:
    if len(found) != 1:
        return f"{len(found)} courses have a batch of this id" if found else "there is no such batch"
    course, name = found[0].course, found[0].course_id
    if not course.has_hierarchy and not (request.kind == "userinfo" and course.channel):
        return f"course {name} has no hierarchy that can be read"
    if request.kind == "userinfo" and not course.asks_consent:
        return f"course {name} does not ask for consent (its userConsent is not Yes)"
    return None


def _write(settings: Settings, request: Request, batch: Batch, cells: pl.DataFrame) -> str:
    name = f"{path_segment(batch.id)}_{request.kind}_{datetime.now(settings.time_zone):%Y%m%d}"
    # Only one organisation is the course's own, so the others' files can never take its place, or each other's.
    folder = request.out if request.is_own(batch) else request.out / path_segment(request.org or "")
    if request.kind != "userinfo":
        return _save(folder / f"{name}.csv", csv_bytes(cells))
    contacts = defused(pl.DataFrame([decrypted(cells[column], settings) for column in CONTACTS]))
    data = _zipped(f"{name}.csv", csv_bytes(cells.with_columns(contacts)), settings.need("report_password"))
    return _save(folder / f"{name}.zip", data)


def _zipped(name: str, data: bytes, password: str) -> bytes:
    import pyzipper  # slow to import, and only this report needs it

    archive = io.BytesIO()
    with pyzipper.AESZipFile(archive, "w", pyzipper.ZIP_DEFLATED, compresslevel=1) as zip_file:
        zip_file.setpassword(password.encode())
        zip_file.setencryption(pyzipper.WZ_AES, nbits=256)
        zip_file.writestr(name, data)
    return archive.getvalue()


def _save(path: UPath, data: bytes) -> str:
    try:
        if not path.protocol:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(path, data)
    except OSError as error:
        raise PlatformError(f"cannot write to {path.parent}: {error.strerror or error}") from None
    return str(path)

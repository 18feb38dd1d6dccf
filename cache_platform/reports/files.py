"""Makes report files. One batch's trouble fails that batch alone, and leaves no part of a file."""

import io
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import polars as pl
import pyzipper
from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.parallel import ahead
from cache_platform.progress import counting
from cache_platform.reports import inputs, layouts
from cache_platform.reports.columns import Kind
from cache_platform.reports.consent import with_consent
from cache_platform.reports.courses import Batch
from cache_platform.spreadsheet import csv_bytes
from cache_platform.stores.connections import Connections
from cache_platform.stores.http import path_segment
from cache_platform.stores.ring import selecting, token

FOLDER = "reports"


class Request(NamedTuple):
    kind: Kind
    org: str | None  # None: each course's own
    out: UPath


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
    table = inputs.input_table(connections.root, request.kind)

    def one(job: tuple[Batch, pl.DataFrame]) -> Made | Failed:
        try:
            return _write(connections, request, *job)
        except PlatformError as error:
            return Failed(job[0].id, str(error))

    with counting("reports made", len(batches)) as advance:
        for span in inputs.spans_for(table.rows):
            if not (some := [batch for batch in batches if span.after < token(batch.id) <= span.last]):
                continue
            narrow, wanted = selecting("batchid", [batch.id for batch in some])
            rows = table.scan(narrow).filter(wanted).collect()
            if request.kind == "userinfo":
                rows = with_consent(connections, rows, request.org or "")
            parts = rows.partition_by("batchid", "courseid", as_dict=True)
            for result in ahead(one, ((b, parts.get((b.id, b.course_id), rows.clear())) for b in some), threads=2):
                advance(1)
                yield result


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


def _write(connections: Connections, request: Request, batch: Batch, rows: pl.DataFrame) -> Made:
    settings, own_org = connections.settings, request.org in (None, batch.course.channel)
    assessments = rows["assessments"].explode().drop_nulls().unique().sort().to_list() if "assessments" in rows else []
    left_out = Counter[str]()
    if "left_out" in rows or not own_org:
        outsider = pl.when(pl.lit(not own_org) & pl.col("rootorgid").ne_missing(request.org or ""))
        reason = outsider.then(pl.lit("not of this organisation")).otherwise("left_out" if "left_out" in rows else None)
        rows = rows.with_columns(left_out=reason)
        left_out.update(rows.drop_nulls("left_out").unique("userid")["left_out"])
        rows = rows.filter(pl.col("left_out").is_null())
    report = layouts.report(request.kind, batch, rows, assessments, settings)
    name = f"{path_segment(batch.id)}_{request.kind}_{datetime.now(settings.time_zone):%Y%m%d}"
    data, suffix = csv_bytes(report), "csv"
    if request.kind == "userinfo":
        data, suffix = _zipped(f"{name}.csv", data, settings.need("report_password")), "zip"
    # Only one organisation is the course's own, so the others' files can never take its place, or each other's.
    folder = request.out if own_org else request.out / path_segment(request.org or "")
    path = _save(folder / f"{name}.{suffix}", data)
    return Made(batch.id, path, len(report), rows["userid"].filter(~rows["has_profile"]).n_unique(), dict(left_out))


def _zipped(name: str, data: bytes, password: str) -> bytes:
    archive = io.BytesIO()
    with pyzipper.AESZipFile(archive, "w", pyzipper.ZIP_DEFLATED, compresslevel=1) as zip_file:
        zip_file.setpassword(password.encode())
        zip_file.setencryption(pyzipper.WZ_AES, nbits=256)
        zip_file.writestr(name, data)
    return archive.getvalue()


def _save(path: UPath, data: bytes) -> str:
    try:
        if path.protocol:  # an object appears whole or not at all
            path.write_bytes(data)
            return str(path)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4()}.part")
        try:
            partial.touch(mode=0o600)
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise PlatformError(f"cannot write to {path.parent}: {error.strerror or error}") from None
    return str(path)

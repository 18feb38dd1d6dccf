"""Makes report files. One batch's trouble fails that batch alone, and leaves no part of a file."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import chain
from typing import IO, NamedTuple

import polars as pl
from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.parallel import ahead
from cache_platform.progress import counting
from cache_platform.reports import pieces
from cache_platform.reports.cipher import decrypted
from cache_platform.reports.columns import Kind
from cache_platform.reports.consent import consents_to, with_consent
from cache_platform.reports.courses import Batch
from cache_platform.reports.layouts import CONTACTS, Layout, attempted
from cache_platform.settings import Settings
from cache_platform.spreadsheet import csv_bytes, defused
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import Table
from cache_platform.stores.folders import storage_errors, written_whole
from cache_platform.stores.http import path_segment
from cache_platform.stores.ring import selecting, token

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


class _Piece:
    """Some learners of some batches: their cells, and the counts of those who are left out or have no profile."""

    def __init__(self, layout: Layout, rows: pl.DataFrame) -> None:
        self.layout, self.left_out = layout, defaultdict[str, Counter[str]](Counter)
        reasons = rows.drop_nulls("left_out").group_by("batchid", "left_out").agg(pl.col("userid").n_unique())
        for batch, reason, learners in reasons.iter_rows():
            self.left_out[batch][reason] = learners
        unknown = rows.filter(~pl.col("has_profile"), pl.col("left_out").is_null())
        self.without_profile = Counter(unknown.unique(["batchid", "userid"])["batchid"])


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


def make(connections: Connections, request: Request, batches: Sequence[Batch], table: Table) -> Iterator[Made | Failed]:
    narrow, wanted = selecting("batchid", [batch.id for batch in batches])
    rows, org = table.scan(narrow).filter(wanted), request.org or ""
    assessments, zone = attempted(rows) if request.kind == "progress" else {}, connections.settings.time_zone.key

    def files_of(group: pieces.Group) -> Iterator[Made | Failed]:
        if not (some := [batch for batch in batches if group.span.after < token(batch.id) <= group.span.last]):
            return iter(())

        def laid_out(piece: pl.Expr) -> _Piece:
            with storage_errors():
                learners = _of_batches(rows.filter(piece).collect(), request, some)
            if consents:
                learners = with_consent(connections, learners, org, consents)
            learners = _without_outsiders(learners, org)
            return _Piece(Layout(request.kind, some, learners, assessments, zone), learners)

        shared = [laid_out(group.pieces[0])] if len(group.pieces) == 1 else None

        def one(batch: Batch) -> Made | Failed:
            parts = shared or ahead(laid_out, group.pieces, threads=1)
            try:
                return _write(connections.settings, request, batch, parts, large=not shared)
            except PlatformError as error:
                return Failed(batch.id, str(error))

        return ahead(one, some, threads=2)

    with ExitStack() as held:
        consents = None
        if request.kind == "userinfo":
            learners = rows.select(pl.len()).collect(engine="streaming").item()
            consents = held.enter_context(consents_to(connections, org, learners))
        advance = held.enter_context(counting("reports made", len(batches)))
        # The next group's cells are worked out while this one's files are written.
        for result in chain.from_iterable(ahead(files_of, pieces.groups(rows), threads=1)):
            advance(1)
            yield result


def _of_batches(rows: pl.DataFrame, request: Request, batches: list[Batch]) -> pl.DataFrame:
    asked = pl.DataFrame({"batchid": b.id, "courseid": b.course_id, "own": request.is_own(b)} for b in batches)
    own = rows[_BATCH].join(asked, on=_BATCH, how="left", maintain_order="left")["own"]  # and so copies no other column
    return rows.with_columns(own, left_out=pl.lit(None, pl.String)).drop_nulls("own")


def _without_outsiders(rows: pl.DataFrame, org: str) -> pl.DataFrame:
    outsider = ~pl.col("own") & pl.col("rootorgid").ne_missing(org)
    return rows.with_columns(left_out=pl.when(outsider).then(pl.lit("not of this organisation")).otherwise("left_out"))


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


def _write(settings: Settings, request: Request, batch: Batch, parts: Iterable[_Piece], large: bool) -> Made:
    name = f"{path_segment(batch.id)}_{request.kind}_{datetime.now(settings.time_zone):%Y%m%d}"
    # Only one organisation is the course's own, so the others' files can never take its place, or each other's.
    folder = request.out if request.is_own(batch) else request.out / path_segment(request.org or "")
    secret = request.kind == "userinfo"
    path, rows, without_profile, left_out = folder / f"{name}.{'zip' if secret else 'csv'}", 0, 0, Counter[str]()
    with ExitStack() as held:
        file = held.enter_context(_saved(path))
        if secret:
            file = held.enter_context(_zipped(file, f"{name}.csv", settings.need("report_password"), large))
        for number, piece in enumerate(parts):
            cells = piece.layout.of(batch)
            if secret:
                cells = cells.with_columns(defused(pl.DataFrame([decrypted(cells[c], settings) for c in CONTACTS])))
            file.write(csv_bytes(cells, header=number == 0))
            rows += len(cells)
            without_profile += piece.without_profile[batch.id]
            left_out += piece.left_out[batch.id]
    return Made(batch.id, str(path), rows, without_profile, left_out)


@contextmanager
def _zipped(file: IO[bytes], name: str, password: str, large: bool) -> Iterator[IO[bytes]]:
    import pyzipper  # slow to import, and only this report needs it

    with pyzipper.AESZipFile(file, "w") as archive:
        archive.setpassword(password.encode())
        archive.setencryption(pyzipper.WZ_AES, nbits=256)
        member = archive.zipinfo_cls(name, time.localtime()[:6])  # given only a name, it would be dated 1980
        member.compress_type, member._compresslevel = pyzipper.ZIP_DEFLATED, 1
        with archive.open(member, "w", force_zip64=large) as text:  # ZIP64 allows over 2 GB
            yield text


@contextmanager
def _saved(path: UPath) -> Iterator[IO[bytes]]:
    try:
        if not path.protocol:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with written_whole(path) as file:
            yield file
    except OSError as error:
        raise PlatformError(f"cannot write to {path.parent}: {error.strerror or error}") from None

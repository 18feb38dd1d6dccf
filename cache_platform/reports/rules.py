"""From Cassandra's rows to progress, scores and responses."""

from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import msgspec
import polars as pl

from cache_platform.frames import from_rows
from cache_platform.reports.columns import QUESTION, TIME
from cache_platform.sunbird_time import parsed_date

LEARNER = ["batchid", "courseid", "userid"]
_MILLISECONDS = pl.Datetime("ms", "UTC")
RAW_ENROLMENT = dict.fromkeys(LEARNER, pl.String) | {
    "active": pl.Boolean,
    "enrolleddate": pl.String,
    "enrolled_date": _MILLISECONDS,
}
RAW_PROGRESS = {"completedon": _MILLISECONDS} | dict.fromkeys(
    ("contentstatus", "certificates", "issued_certificates"), pl.String
)
ATTEMPT_KEY = {"batch_id": "batchid", "course_id": "courseid", "user_id": "userid"}
RAW_ATTEMPT = dict.fromkeys((*ATTEMPT_KEY, "content_id", "attempt_id"), pl.String) | {
    "last_attempted_on": _MILLISECONDS
}
RAW_SCORE = {"total_score": pl.Float64, "total_max_score": pl.Float64}
_DECIMALS = 8  # the rest is floating point's noise, in which 11 / 20 * 100 would round up to 56

is_counted = pl.col("active") & (
    pl.col("enrolled_date").is_not_null() | (pl.col("enrolleddate").str.strip_chars() != "")
)


def enrolments(raw: pl.DataFrame, leaves: pl.DataFrame | None) -> pl.DataFrame:
    """Active enrolments that have a date, with their progress if `leaves` (`courseid`, `leaf`) is given."""
    active = raw.filter(is_counted)
    if leaves is None:
        return active.select(LEARNER)
    done = (
        active.lazy()
        .select("courseid", "contentstatus")
        .unique()
        .with_columns(leaf=pl.col("contentstatus").str.extract_all(r'"[^"]+": 2\b'))
        .explode("leaf")
        .with_columns(pl.col("leaf").str.strip_prefix('"').str.strip_suffix('": 2'))
        .join(leaves.lazy(), on=["courseid", "leaf"])
        .group_by("courseid", "contentstatus")
        .agg(done=pl.len().cast(pl.Int64))
    )
    counted = active.lazy().join(done, on=["courseid", "contentstatus"], how="left")
    counted = counted.join(leaves.lazy().group_by("courseid").len("leaves"), on="courseid", how="left")
    finished, of = pl.col("done").fill_null(0), pl.col("leaves")
    share = ((200 * finished + of) // (2 * of)).clip(upper_bound=99)  # rounded half up
    return counted.select(
        *LEARNER,
        enrolled_on=pl.coalesce("enrolled_date", parsed_date(pl.col("enrolleddate"))).cast(TIME),
        completed_on=pl.col("completedon").cast(TIME),
        has_certificate=pl.any_horizontal(pl.col("certificates", "issued_certificates").fill_null("[]") != "[]"),
        progress=pl.when(pl.col("completedon").is_not_null() | (finished == of)).then(100).otherwise(share),
    ).collect()


def scores(attempts: pl.DataFrame, assessments: pl.DataFrame) -> pl.DataFrame:
    """Each learner's best attempt at each of the course's assessments (`courseid`, `content_id`), and their total."""
    score, most, both = pl.col("total_score"), pl.col("total_max_score"), pl.col(*RAW_SCORE)
    best = (
        attempts.lazy()
        .join(assessments.lazy(), on=["courseid", "content_id"], how="semi")
        .with_columns(pl.when(both.is_finite()).then(both).otherwise(0))
        .sort(score.round(_DECIMALS), "last_attempted_on", "attempt_id")
        .unique([*LEARNER, "content_id"], keep="last")
    )
    per_learner = (
        best.with_columns(percent=_percent(score, most))
        .group_by(LEARNER)
        .agg(score.sum(), most.sum(), assessments="content_id", scores="percent")
    )
    return per_learner.with_columns(total_score=_percent(score, most)).drop("total_max_score").collect()


def _percent(score: pl.Expr, most: pl.Expr) -> pl.Expr:
    return pl.when(most > 0).then((100 * score / most).round(_DECIMALS).ceil().cast(pl.Int64, strict=False))


class _Question(msgspec.Struct, gc=False):
    id: str | None = None
    type: str | None = None
    title: str | None = None
    description: str | None = None
    duration: Decimal | None = None
    score: float | None = None
    max_score: float | None = None
    params: list[dict[str, Any]] | None = None
    resvalues: list[dict[str, Any]] | None = None


_questions = msgspec.json.Decoder(list[_Question]).decode
_encode = msgspec.json.Encoder().encode


def responses(attempts: pl.DataFrame) -> pl.DataFrame:
    """A row for each attempt and question, and one for an attempt with no questions."""
    schema = {"row": pl.UInt32} | {name: dtype for name, (dtype, _) in QUESTION.items()}
    questions = from_rows(list(_question_rows(attempts["question"].to_list())), schema)
    keys = attempts.select(*LEARNER, "content_id", "attempt_id", attempted_on=pl.col("last_attempted_on").cast(TIME))
    return keys.with_row_index("row").join(questions, on="row", how="left").drop("row")


def _question_rows(texts: list[str | None]) -> Iterator[tuple[Any, ...]]:
    for row, text in enumerate(texts):
        for number, q in enumerate(_questions(text) if text else (), 1):
            seconds = (
                None if q.duration is None or abs(q.duration) > 10**15 else int(q.duration.quantize(1, ROUND_HALF_UP))
            )
            options, response = _encode(q.params or []).decode(), _encode(q.resvalues or []).decode()
            yield row, number, q.id, q.type, q.title, q.description, seconds, q.score, q.max_score, options, response

"""The columns of each report, under the headers that Sunbird's own reports have."""

import polars as pl

from cache_platform.reports.cipher import decrypted
from cache_platform.reports.columns import Kind
from cache_platform.reports.courses import Batch
from cache_platform.settings import Settings


def report(kind: Kind, batch: Batch, rows: pl.DataFrame, assessments: list[str], settings: Settings) -> pl.DataFrame:
    """`assessments` are those that anyone in the batch attempted."""
    zone = settings.time_zone.key
    columns = {
        "Collection Id": pl.col("courseid"),
        "Collection Name": pl.lit(batch.course.name, pl.String),
        "Batch Id": "BatchId_" + pl.col("batchid"),
        "Batch Name": pl.lit(batch.name, pl.String),
        "User UUID": pl.col("userid"),
    }
    if kind == "response":
        rows = rows.drop_nulls("attempt_id").sort(
            "userid", "content_id", "attempted_on", "attempt_id", "question_number"
        )
        return rows.select(**columns, **_response(batch, zone))
    rows = rows.sort("userid")
    if kind == "progress":
        return rows.select(**columns, **_progress(zone)).hstack(_score_columns(rows, assessments))
    rows = rows.with_columns(decrypted(rows[contact], settings) for contact in ("email", "phone"))
    return rows.select(**columns, **_userinfo(zone))


def _day(column: str, zone: str) -> pl.Expr:
    return pl.col(column).dt.convert_time_zone(zone).dt.date().dt.strftime("%d/%m/%Y")


def _userinfo(zone: str) -> dict[str, pl.Expr | str]:
    return {
        "User Name": "username",
        "User Type": "usertype",
        "User Sub Type": "usersubtype",
        "State": "state",
        "District": "district",
        "Block": "block",
        "Cluster": "cluster",
        "School Id": "schooludisecode",
        "School Name": "schoolname",
        "Org Name": "orgname",
        "Email ID": "email",
        "Mobile Number": "phone",
        "Consent Provided": "active",
        "Consent Provided Date": _day("consented_on", zone),
    }


def _progress(zone: str) -> dict[str, pl.Expr | str]:
    return {
        "State": "state",
        "District": "district",
        "Org Name": "orgname",
        "School Id": "schooludisecode",
        "School Name": "schoolname",
        "Block Name": "block",
        "Cluster Name": "cluster",
        "User Type": "usertype",
        "User Sub Type": "usersubtype",
        "Declared Board": "board",
        "Enrolment Date": _day("enrolled_on", zone),
        "Completion Date": _day("completed_on", zone),
        "Certificate Status": pl.when("has_certificate").then(pl.lit("Issued")),
        "Progress": pl.col("progress").fill_null(0),
        "Total Score": pl.format("{}%", "total_score"),
    }


def _score_columns(rows: pl.DataFrame, assessments: list[str]) -> list[pl.Series]:
    scores = rows.select("assessments", "scores").with_row_index().drop_nulls().explode("assessments", "scores")
    cells = scores.with_columns(pl.format("{}%", "scores")).partition_by("assessments", as_dict=True)
    columns = []
    for assessment in assessments:
        column = pl.Series(f"{assessment} - Score", dtype=pl.String).extend_constant(None, len(rows))
        filled = cells.get((assessment,))
        columns.append(column if filled is None else column.scatter(filled["index"], filled["scores"]))
    return columns


def _response(batch: Batch, zone: str) -> dict[str, pl.Expr | str]:
    return {
        "QuestionSet Id": "content_id",
        "QuestionSet Title": pl.col("content_id").replace_strict(
            batch.course.titles, default=None, return_dtype=pl.String
        ),
        "Attempt Id": "attempt_id",
        "Attempted On": pl.col("attempted_on").dt.convert_time_zone(zone).dt.strftime("%Y-%m-%dT%H:%M:%S%.f%:z"),
        "Question Id": "question_id",
        "Question Type": "question_type",
        "Question Title": "question_title",
        "Question Description": "question_description",
        "Question Duration": "question_duration",
        "Question Score": "question_score",
        "Question Max Score": "question_max_score",
        "Question Options": "question_options",
        "Question Response": "question_response",
    }

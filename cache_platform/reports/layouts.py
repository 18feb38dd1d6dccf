"""The columns of each report, under the headers that Sunbird's own reports have."""

from collections.abc import Sequence

import polars as pl

from cache_platform.frames import from_rows
from cache_platform.reports.columns import Kind
from cache_platform.reports.courses import Batch
from cache_platform.spreadsheet import defused

CONTACTS = ("Email ID", "Mobile Number")
Attempted = dict[tuple[str, str], list[str]]  # by batch and course


def attempted(rows: pl.LazyFrame) -> Attempted:
    """The assessments that anyone in each batch attempted, whoever may see the report."""
    each = rows.select("batchid", "courseid", "assessments").explode("assessments").drop_nulls().unique()
    lists = each.collect(engine="streaming").group_by("batchid", "courseid").agg(pl.col("assessments").sort())
    return {(batch, course): assessments for batch, course, assessments in lists.iter_rows()}


class Layout:
    """The cells of many batches' reports, worked out together: a thousand small frames would cost ten times more."""

    def __init__(
        self, kind: Kind, batches: Sequence[Batch], rows: pl.DataFrame, assessments: Attempted, zone: str
    ) -> None:
        """`rows` are the input's, with `left_out`. Contacts stay as they are stored."""
        self._assessments = assessments
        names = from_rows(
            [(b.id, b.course.name, b.name) for b in batches], dict.fromkeys(("batchid", "course", "batch"), pl.String)
        )
        rows, order = rows.filter(pl.col("left_out").is_null()).join(names, on="batchid"), ["batchid", "userid"]
        if kind == "response":
            titles = {(b.course_id, *title) for b in batches for title in b.course.titles.items()}
            known = from_rows(list(titles), dict.fromkeys(("courseid", "content_id", "title"), pl.String))
            rows = rows.drop_nulls("attempt_id").join(known, on=["courseid", "content_id"], how="left")
            order += ["content_id", "attempted_on", "attempt_id", "question_number"]
        rows = rows.sort(order)
        own = {"userinfo": _userinfo, "progress": _progress, "response": _response}[kind](zone)
        cells = rows.select(**_FIRST, **own)
        self._cells = cells.with_columns(defused(cells.drop(*CONTACTS, "Total Score", strict=False)))
        extents = rows.select("batchid").with_row_index().group_by("batchid").agg(pl.col("index").min(), pl.len())
        self._extents = {batch: (start, length) for batch, start, length in extents.iter_rows()}
        self._scores = _score_cells(rows) if kind == "progress" else {}

    def of(self, batch: Batch) -> pl.DataFrame:
        start, length = self._extents.get(batch.id, (0, 0))
        blank, columns = pl.Series(dtype=pl.String).clear(length), []
        for assessment in self._assessments.get((batch.id, batch.course_id), ()):
            column = blank.alias(f"{assessment} - Score")
            filled = self._scores.get((batch.id, assessment))
            columns.append(column if filled is None else column.scatter(filled["index"] - start, filled["scores"]))
        return self._cells.slice(start, length).hstack(columns)


_FIRST = {
    "Collection Id": pl.col("courseid"),
    "Collection Name": pl.col("course"),
    "Batch Id": "BatchId_" + pl.col("batchid"),
    "Batch Name": pl.col("batch"),
    "User UUID": pl.col("userid"),
}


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


def _score_cells(rows: pl.DataFrame) -> dict[tuple[str, ...], pl.DataFrame]:
    """By batch and assessment: the rows that have a score, and the text of each."""
    scores = (
        rows.select("batchid", "assessments", "scores").with_row_index().drop_nulls().explode("assessments", "scores")
    )
    return scores.with_columns(pl.format("{}%", "scores")).partition_by("batchid", "assessments", as_dict=True)


def _response(zone: str) -> dict[str, pl.Expr | str]:
    return {
        "QuestionSet Id": "content_id",
        "QuestionSet Title": "title",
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

"""The columns of the three input tables. They hold no names or contacts: a report joins those, after consent."""

from typing import Any, Literal

import polars as pl

from cache_platform.users.rules import LEVELS

Kind = Literal["userinfo", "progress", "response"]
Columns = dict[str, tuple[Any, str]]
TIME = pl.Datetime("us", "UTC")

_ENROLMENT: Columns = {
    "batchid": (pl.String, "Id of the course batch."),
    "courseid": (pl.String, "Id of the course."),
    "userid": (pl.String, "Id of the learner, who has an active enrolment with a date."),
    "has_profile": (pl.Boolean, "Whether the user table has this learner."),
    "rootorgid": (pl.String, "The learner's root organisation."),
    "token": (pl.Int64, "Murmur3 token of the batch id. Files are cut by it."),
}
PROFILE: Columns = {
    name: (pl.String, f"The learner's `{name}` in the user table.")
    for name in ("orgname", *LEVELS, "schoolname", "schooludisecode", "usertype", "usersubtype", "board")
}
QUESTION: Columns = {
    "question_number": (pl.Int32, "Place of the question in the attempt. Null for an attempt with no questions."),
    "question_id": (pl.String, "Id of the question."),
    "question_type": (pl.String, "Its type, such as mcq."),
    "question_title": (pl.String, "Its title."),
    "question_description": (pl.String, "Its description."),
    "question_duration": (pl.Int64, "Seconds spent on it, rounded half up."),
    "question_score": (pl.Float64, "The score for it."),
    "question_max_score": (pl.Float64, "The highest possible score for it."),
    "question_options": (pl.String, "The options offered, as JSON."),
    "question_response": (pl.String, "What the learner answered, as JSON."),
}
COLUMNS: dict[Kind, Columns] = {
    "userinfo": _ENROLMENT | PROFILE,
    "progress": _ENROLMENT
    | PROFILE
    | {
        "enrolled_on": (TIME, "When the learner enrolled."),
        "completed_on": (TIME, "When the learner completed the course."),
        "has_certificate": (pl.Boolean, "Whether a certificate was issued."),
        "progress": (pl.Int64, "Percent of the course's current leaves completed. Null if it has no hierarchy."),
        "total_score": (pl.Int64, "Percent over the best attempts, rounded up."),
        "assessments": (pl.List(pl.String), "Ids of the assessments attempted."),
        "scores": (pl.List(pl.Int64), "Percent in the best attempt at each of those, rounded up."),
    },
    "response": _ENROLMENT
    | {
        "content_id": (pl.String, "Id of the question set. Null for a learner with no attempt."),
        "attempt_id": (pl.String, "Id of the attempt."),
        "attempted_on": (TIME, "When it was made."),
    }
    | QUESTION,
}

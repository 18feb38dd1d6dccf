import json
import math
from fractions import Fraction

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cache_platform.reports import rules
from cache_platform.reports.cipher import decrypted
from cache_platform.sandbox.control import isolated_settings
from cache_platform.sandbox.sample_users import encrypt

LEARNER = {"batchid": "b", "courseid": "c", "userid": "u"}
KNOWN = (
    "+CnnJXm+TvV0piVsupVVFWC/CKvyB7z7BbGTKUw8nL4USo7vSx1urHaRpkTdoj5+UCmjpjIX9bhD\n"
    "Y6lf8f0jpI5Tv+zAnMi3C7RWtzZcdvn4kKkkaY7FgpKnb5cumy6PTQtMGOn7lhkDdxs1iV8l8A=="
)


def test_the_known_ciphertext_decrypts_however_its_break_is_spelt():
    contacts = pl.Series(
        [KNOWN, KNOWN.replace("\n", "\\n"), KNOWN.replace("\n", "\r\n") + "\n", "clear@example.org", "5550001", None]
    )
    assert decrypted(contacts, isolated_settings(encryption_key="SunBird")).to_list() == [
        *["learner@example.org"] * 3,
        "clear@example.org",
        "5550001",
        None,
    ]


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=1), st.text("abcXYZ019", min_size=1))
def test_any_contacts_survive_the_cipher(contacts, key):
    assert (
        decrypted(pl.Series([encrypt(text, key) for text in contacts]), isolated_settings(encryption_key=key)).to_list()
        == contacts
    )


@given(st.integers(0, 10_000), st.integers(1, 10_000), st.sampled_from([100, 3, 7]))
@example(2, 10, 3)
@example(11, 20, 1)
def test_a_score_is_rounded_up_exactly(parts, most, per_point):
    attempt = LEARNER | {"content_id": "q", "total_score": parts / per_point, "total_max_score": most / per_point}
    attempts = pl.DataFrame([attempt | {"last_attempted_on": 0, "attempt_id": "a"}])
    (row,) = rules.scores(attempts, pl.DataFrame({"courseid": "c", "content_id": "q"})).to_dicts()
    assert row["scores"] == [row["total_score"]] == [math.ceil(Fraction(100 * parts, most))]


@pytest.mark.parametrize(
    ("done", "leaves", "progress"), [(1, 8, 13), (1, 3, 33), (1, 200, 1), (199, 200, 99), (200, 200, 100), (0, 1, 0)]
)
def test_progress_rounds_half_up_and_is_100_only_when_all_are_done(done, leaves, progress):
    status = json.dumps({f"l{n}": 2 for n in range(done)} | {"other": 2, f"l{done}": 21})
    row = LEARNER | {"active": True, "enrolleddate": "2024-01-01", "contentstatus": status}
    raw = pl.DataFrame([row], rules.RAW_ENROLMENT | rules.RAW_PROGRESS)
    course = pl.DataFrame({"courseid": "c", "leaf": [f"l{n}" for n in range(leaves)]})
    assert rules.enrolments(raw, course)["progress"].to_list() == [progress]


def test_an_enrolment_counts_if_it_is_active_and_has_a_date():
    rows = [
        {"userid": "text", "active": True, "enrolleddate": "2024-01-01", "certificates": "[]"},
        {"userid": "time", "active": True, "enrolled_date": 0, "issued_certificates": "[{}]"},
        {"userid": "blank", "active": True, "enrolleddate": " "},
        {"userid": "left", "active": False, "enrolled_date": 0},
    ]
    raw = pl.DataFrame([LEARNER | row for row in rows], rules.RAW_ENROLMENT | rules.RAW_PROGRESS)
    found = rules.enrolments(raw, pl.DataFrame({"courseid": "another", "leaf": "l"}))
    assert sorted(found.select("userid", "has_certificate").rows()) == [("text", False), ("time", True)]


def test_learners_with_the_same_status_are_each_counted_once():
    row = LEARNER | {"active": True, "enrolled_date": 0, "contentstatus": '{"l": 2}'}
    raw = pl.DataFrame([row, row | {"userid": "v"}], rules.RAW_ENROLMENT | rules.RAW_PROGRESS)
    assert rules.enrolments(raw, pl.DataFrame({"courseid": "c", "leaf": list("lmno")}))["progress"].to_list() == [
        25,
        25,
    ]


@pytest.mark.parametrize(
    ("attempts", "score"),
    [
        ([(1, 8.0, 10.0), (2, 3.0, 10.0)], 80),
        ([(2, 4.0, 5.0), (1, 4.0, 10.0)], 80),
        ([(1, None, 10.0), (2, 0.0, 0.0)], None),
        ([(1, None, 10.0)], 0),
        ([(1, math.nan, 10.0)], 0),
        ([(1, 0.1 + 0.2, 1.0), (2, 0.3, 3.0)], 10),
        ([(1, 2.01, 2.02)], 100),
        ([(1, 0.3, 0.1 + 0.7 - 0.2)], 50),
    ],
)
def test_the_best_attempt_counts_and_the_latest_on_a_tie(attempts, score):
    schema = {"last_attempted_on": pl.Int64} | rules.RAW_SCORE
    constants = LEARNER | {"content_id": "q", "attempt_id": "a"}
    rows = pl.DataFrame(attempts, schema, orient="row").with_columns(**{k: pl.lit(v) for k, v in constants.items()})
    best = rules.scores(rows, pl.DataFrame({"courseid": "c", "content_id": "q"}))
    assert best.select("scores", "total_score").rows() == [([score], score)]


def test_a_response_row_for_each_question_and_one_for_an_attempt_with_none():
    questions = [{"duration": 2.5, "params": [{"a": "b"}], "resvalues": [{"c": "d"}]}, {}, {"duration": 1e30}]
    attempt = LEARNER | {"content_id": "q", "last_attempted_on": 0}
    attempts = [attempt | {"attempt_id": "a", "question": json.dumps(questions)}, attempt | {"attempt_id": "b"}]
    rows = rules.responses(pl.DataFrame(attempts)).sort("attempt_id", "question_number")
    assert rows.select("question_number", "question_duration", "question_options", "question_response").rows() == [
        (1, 3, '[{"a":"b"}]', '[{"c":"d"}]'),
        (2, None, "[]", "[]"),
        (3, None, "[]", "[]"),
        (None, None, None, None),
    ]

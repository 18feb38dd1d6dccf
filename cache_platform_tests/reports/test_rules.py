import json
import math
from fractions import Fraction

import polars as pl
import pytest
from hypothesis import given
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


@given(st.integers(0, 10_000), st.integers(1, 10_000))
def test_a_score_is_rounded_up_exactly(hundredths, most):
    attempt = LEARNER | {"content_id": "q", "total_score": hundredths / 100, "total_max_score": most / 100}
    attempts = pl.LazyFrame([attempt | {"last_attempted_on": 0, "attempt_id": "a"}])
    (row,) = rules.scores(attempts, pl.DataFrame({"courseid": "c", "content_id": "q"})).collect().to_dicts()
    assert row["scores"] == [row["total_score"]] == [math.ceil(Fraction(100 * hundredths, most))]


@pytest.mark.parametrize(
    ("done", "leaves", "progress"), [(1, 8, 13), (1, 3, 33), (1, 200, 1), (199, 200, 99), (200, 200, 100), (0, 1, 0)]
)
def test_progress_rounds_half_up_and_is_100_only_when_all_are_done(done, leaves, progress):
    status = json.dumps({f"l{n}": 2 for n in range(done)} | {"other": 2, f"l{done}": 21})
    row = LEARNER | {"active": True, "enrolleddate": "2024-01-01", "contentstatus": status}
    raw = pl.DataFrame([row], rules.RAW_ENROLMENT | rules.RAW_PROGRESS)
    course = pl.DataFrame({"courseid": "c", "leaf": [f"l{n}" for n in range(leaves)]})
    assert rules.enrolments(raw, course)["progress"].to_list() == [progress]

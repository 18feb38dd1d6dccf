"""What AUDIT events ask for."""

import pytest

from cache_platform.sandbox.sample_events import audit_event
from cache_platform.users.events import asks_of
from cache_platform_tests.messages import SENT, messages

EVENT = audit_event("u", ets=5)


def asks(*events):
    return asks_of(messages(*events), ["learner-service"])


@pytest.mark.parametrize(
    ("changed", "outcome"),
    [
        ({}, "applied"),
        ({"eid": "audit", "ets": "5"}, "applied"),
        ({"eid": None}, "applied"),
        ({"object": {"id": "u", "type": "USER"}, "edata": {"state": "DELETED"}}, "applied"),
        ({"eid": "LOG"}, "skipped/not_audit"),
        ({"object": None}, "skipped/no_object_id"),
        ({"object": {"id": "", "type": "User"}}, "skipped/no_object_id"),
        ({"object": {"id": "u"}}, "skipped/other_object"),
        ({"edata": None}, "skipped/other_state"),
        ({"context": None}, "skipped/other_producer"),
        ({"context": {"pdata": {"pid": "sunbird.app"}}}, "skipped/other_producer"),
    ],
)
def test_only_an_applied_event_reads_its_user(changed, outcome):
    asked = asks(EVENT | changed)
    assert asked.counts == {outcome: 1}
    assert {user: len(events) for user, events in asked.to_read.items()} == ({"u": 1} if outcome == "applied" else {})


def test_json_of_another_topic_is_a_dead_letter():
    assert [letter.reason for letter in asks({"nodeUniqueId": "do_1"}).dead] == [
        "wrong shape: neither `eid` nor `object`"
    ]


def test_an_organisation_or_a_location_changes_whatever_the_state():
    asked = asks(audit_event("o", kind="Organisation", state="Merged"), audit_event("l", kind="location"))
    assert (asked.renamed, asked.to_read) == ({"o", "l"}, {})


def test_the_app_sets_values_and_the_highest_ets_then_the_later_event_wins():
    roles = [("first", 9), ("second", 9), ("late", 8)]
    asked = asks(
        *(audit_event("u", producer="app", cdata=[("UserRole", role)], ets=ets) for role, ets in roles),
        audit_event("v", producer="app", cdata=[("SignupType", "SSO")]) | {"ets": None},
    )
    assert asked.app_values == {("u", "userlogintype"): (9, "second"), ("v", "usersignintype"): (SENT, "Validated")}
    assert (asked.counts, asked.to_read) == ({"applied": 4}, {})


def test_cdata_that_says_nothing_is_passed_over():
    cdata = [None, {"id": "x"}, *({"type": "UserRole", "id": value} for value in (None, "", 7))]
    asked = asks(EVENT | {"context": EVENT["context"] | {"cdata": [*cdata, {"type": "SignupType", "id": "other"}]}})
    assert (asked.app_values, list(asked.to_read)) == ({}, ["u"])


def test_only_the_services_own_word_marks_a_user_as_deleted():
    asked = asks(
        audit_event("gone", change="DeleteUser"),
        audit_event("blocked", change="BlockUser"),
        audit_event("claimed", change="DeleteUser", producer="app"),
    )
    assert asked.deleted == {"gone"}

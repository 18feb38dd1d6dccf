"""The user rules, on small frames, down to the hash that Redis would get."""

import json
from concurrent.futures import ThreadPoolExecutor

import hiredis
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_platform.users import hashes, json_columns, rules

LOCATIONS = [
    {"id": "ka", "name": "Karnataka", "type": "State"},
    {"id": "tn", "name": "Tamil Nadu", "type": "state"},
    {"id": "mys", "name": "Mysuru", "type": "district"},
    {"id": "hut", "name": "Hut School", "code": "0099", "type": "school"},
]
ORGS = [
    {"id": "board", "orgname": "State Board", "organisationtype": 5},
    {"id": "s1", "orgname": "First School", "externalid": "001", "organisationtype": 2},
    {"id": "s2", "orgname": "Second School", "externalid": "002", "orgtype": "SCHOOL"},
]


def users_of(*users, memberships=()):
    raw = rules.Raw(
        pl.DataFrame([{"id": "u", "rootorgid": "board"} | user for user in users], rules.RAW_USER),
        pl.DataFrame([{"userid": "u"} | row for row in memberships], rules.MEMBERSHIP),
        pl.DataFrame(LOCATIONS, rules.LOCATION),
        pl.DataFrame(ORGS, rules.ORGANISATION),
    )
    return rules.users_from(raw, "custodian")


def hash_of(memberships=(), **user):
    users = users_of(user, memberships=memberships)
    reader = hiredis.Reader(encoding="utf-8")
    encoded = hashes.hset_arguments(users)
    reader.feed(b"".join(hashes.hset_commands([b"user:u"], encoded["size"], encoded["pairs"])))
    command, key, *pairs = reader.gets()
    assert (command, key, reader.gets()) == ("HSET", "user:u", False)
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def places(*ids):
    return json.dumps([{"type": "whatever", "id": place} for place in ids])


def test_a_full_user_has_every_field_of_the_contract():
    assert hash_of(
        [{"organisationid": "s1"}],
        firstname="अनन्या",
        lastname="Rao",
        email="abc\ndef==",
        phone="ghi",
        status=1,
        profilelocation=places("mys", "ka"),
        profileusertypes='[{"subType": "hm", "type": "administrator"}, {"type": "teacher", "subType": null}]',
        framework='{"board": ["CBSE", "ICSE"], "id": ["k12"], "medium": ["हिंदी"], "gradeLevel": ["Class 1", "Class 2"],'
        ' "subject": ["Maths"], "foodCrops": ["Rice"], "empty": []}',
        language='["Kannada"]',
    ) == {
        "userid": "u",
        "firstname": "अनन्या",
        "lastname": "Rao",
        "rootorgid": "board",
        "status": "1",
        "email": "abc\ndef==",
        "phone": "ghi",
        "orgname": "State Board",
        "state": "Karnataka",
        "district": "Mysuru",
        "schoolname": "First School",
        "schooludisecode": "001",
        "usertype": "administrator,teacher",
        "usersubtype": "hm",
        "profileusertypes": '[{"type":"administrator","subType":"hm"},{"type":"teacher"}]',
        "board": "CBSE",
        "framework": "k12",
        "medium": '["हिंदी"]',
        "subject": '["Maths"]',
        "grade": '["Class 1","Class 2"]',
        "framework_id": "k12",
        "framework_board": '["CBSE","ICSE"]',
        "framework_medium": '["हिंदी"]',
        "framework_subject": '["Maths"]',
        "framework_gradeLevel": '["Class 1","Class 2"]',
        "framework_foodCrops": '["Rice"]',
        "language": '["Kannada"]',
        "usersignintype": "Validated",
    }


def test_no_value_means_no_field():
    found = hash_of(
        firstname="", rootorgid="custodian", language="[]", framework='{"board": [""]}', profileusertypes="[]"
    )
    assert found == {
        "userid": "u",
        "rootorgid": "custodian",
        "usersignintype": "Self-Signed-In",
        "framework_board": '[""]',
    }


@pytest.mark.parametrize(
    ("many", "one", "types", "listed"),
    [
        ('[{"type":"a"},{"type":"b"},{"type":"a"}]', '{"type":"c"}', "a,b", '[{"type":"a"},{"type":"b"},{"type":"a"}]'),
        (None, '{"type":"c"}', "c", '[{"type":"c"}]'),
        ("", '{"usertype":"c","usersubtype":"d"}', "c", '[{"type":"c","subType":"d"}]'),
        ("[{oops", '{"type":"c"}', "c", '[{"type":"c"}]'),
        ("null", "7", "plain", '[{"type":"plain"}]'),
        ("[]", '{"type":"c"}', None, None),
        (None, "{}", None, None),
    ],
)
def test_user_types_come_from_the_first_column_that_says_anything(many, one, types, listed):
    found = hash_of(profileusertypes=many, profileusertype=one, usertype="plain")
    assert (found.get("usertype"), found.get("profileusertypes")) == (types, listed)


@pytest.mark.parametrize(
    ("profile", "state"),
    [
        (places("nowhere", "tn", "ka"), "Tamil Nadu"),
        (None, "Karnataka"),
        ("", "Karnataka"),
        ("[", "Karnataka"),
        ("[]", None),
    ],
)
def test_the_first_location_of_a_type_counts_and_locationids_is_the_fallback(profile, state):
    assert hash_of(profilelocation=profile, locationids='["ka"]').get("state") == state


@pytest.mark.parametrize(
    ("first", "second", "school"),
    [
        # 11:00 in India is before 06:00 UTC, though it sorts after as text.
        ({"orgjoindate": "2021-03-09 06:00:00:000+0000"}, {"orgjoindate": "2021-03-09 11:00:00:000+0530"}, "001"),
        ({"orgjoindate": "2021-03-09 06:00:00:002+0000"}, {"orgjoindate": "2021-03-09 06:00:00:001+0000"}, "001"),
        ({"orgjoindate": "2021-03-09 06:00:00:000+0000"}, {"orgjoindate": "2021-03-09 11:30:00:000+0530"}, "002"),
        ({"orgjoindate": "2020-01-01 00:00:00:000+0000"}, {"orgjoindate": "soon"}, "001"),
        ({}, {}, "002"),
        ({"isdeleted": False}, {"isdeleted": True}, "001"),
        ({"isdeleted": True}, {"isdeleted": True}, "0099"),
    ],
)
def test_the_school_is_the_latest_active_membership_then_the_highest_id_then_a_location(first, second, school):
    memberships = [{"organisationid": "s1"} | first, {"organisationid": "s2"} | second, {"organisationid": "board"}]
    assert hash_of(memberships, profilelocation=places("hut"))["schooludisecode"] == school


def test_a_deleted_user_keeps_three_fields_and_a_blocked_one_keeps_all():
    assert hash_of(status=2, firstname="Asha", email="x") == {"userid": "u", "rootorgid": "board", "status": "2"}
    assert hash_of(status=0, firstname="Asha")["firstname"] == "Asha"
    assert users_of({"status": 2, "firstname": "Asha"})["username"].to_list() == [None]


@pytest.mark.parametrize(
    ("name", "cached"),
    [
        ("[Old", "\\[Old"),
        (" \t{x}", " \t\\{x}"),
        ("a[b", "a[b"),
        ("x" * 511, "x" * 511),
        ("x" * 512, "x" * 512),
        ("a\r\n$3\r\nDEL", "a\r\n$3\r\nDEL"),
    ],
)
def test_only_the_cache_escapes_a_leading_bracket(name, cached):
    assert hash_of(firstname=name)["firstname"] == cached
    assert users_of({"firstname": name})["firstname"].to_list() == [name]


def test_username_skips_a_missing_part():
    users = users_of({"firstname": "A", "lastname": "B"}, {"id": "v", "firstname": "", "lastname": "B"}, {"id": "w"})
    assert users["username"].to_list() == ["A B", "B", None]


@given(st.lists(st.sampled_from(['[{"id":"ka"}', '{"id":"tn"}]', "[]],[[", '"', "[" * 5000]) | st.text(), max_size=5))
def test_malformed_json_never_reaches_a_neighbour(texts):
    good = [{"id": f"good{n}", "profilelocation": places("tn")} for n in range(2)]
    bad = [{"id": f"bad{n}", "profilelocation": text, "firstname": "Kept"} for n, text in enumerate(texts)]
    users = users_of(good[0], *bad, good[1])
    assert users["state"].to_list() == ["Tamil Nadu", *[None] * len(bad), "Tamil Nadu"]
    assert users["firstname"].to_list() == [None, *["Kept"] * len(bad), None]


def test_what_is_malformed_or_unresolved_is_named():
    users = users_of({"profilelocation": "{", "framework": "[1]"}, {"id": "v", "profilelocation": places("ka", "gone")})
    assert users.select("malformed", "unresolved").rows() == [("profilelocation,framework", None), (None, True)]


@pytest.mark.parametrize(("ids", "unresolved"), [((), None), (("ka",), False), (("gone",), True)])
def test_only_a_location_that_is_missing_is_unresolved(ids, unresolved):
    assert users_of({"profilelocation": places(*ids)})["unresolved"].to_list() == [unresolved]


def test_nulls_and_blanks_in_json_are_no_value_and_not_malformed():
    odd = {"profilelocation": '[null, {}, {"id": "ka"}, {"id": "hut"}]', "framework": '{"board": "CBSE", "x": [null]}'}
    nulls = dict.fromkeys(("profilelocation", "locationids", "framework", "language"), "null")
    users = users_of(odd, nulls | {"id": "v", "profileusertypes": " "}, nulls | {"id": "w", "locationids": '["tn"]'})
    assert users.select("state", "schoolname", "board", "framework_other", "malformed", "unresolved").rows() == [
        ("Karnataka", "Hut School", "CBSE", None, None, False),
        (None, None, None, None, None, None),
        ("Tamil Nadu", None, None, None, None, False),
    ]


def test_texts_remembered_from_one_page_give_the_same_on_the_next():
    for first in (0, 1500):
        boards = [f"B{n}" for n in range(first, first + 2500)]
        users = users_of(*({"id": board, "framework": json.dumps({"board": [board]})} for board in boards))
        assert users["board"].to_list() == boards


def test_lanes_that_meet_the_same_texts_at_once_parse_each_only_once(monkeypatch):
    languages, (parse, names), seen = [f"L{n}" for n in range(20_000)], json_columns.PARSERS["language"], []
    counting = json_columns.Parser(lambda text: seen.append(text) or parse(text), names)
    monkeypatch.setitem(json_columns.PARSERS, "language", counting)
    monkeypatch.setattr(json_columns, "_remembered", {})
    users = pl.DataFrame({"language": [json.dumps([language]) for language in languages]})
    with ThreadPoolExecutor(4) as lanes:
        for meanings in lanes.map(json_columns.parsed, [users] * 4, ["language"] * 4):
            assert meanings["language.list"].to_list() == users["language"].to_list()
    assert len(seen) == len(languages)


def test_the_table_keeps_the_organisations_that_a_rename_could_reach():
    memberships = [{"organisationid": org} for org in ("s2", "board", "s1")]
    assert users_of({}, memberships=memberships)["organisationids"].to_list() == [["s1", "s2"]]


def test_the_apps_signup_type_counts_only_without_a_root_org_and_nothing_counts_once_deleted():
    users = users_of({}, {"id": "rootless", "rootorgid": None}, {"id": "gone", "status": 2}, {"id": "silent"})
    said = (("userlogintype", "teacher"), ("usersignintype", "Self-Signed-In"))
    rows = [(user, *pair) for user in ("u", "rootless", "gone") for pair in said]
    merged = rules.with_app_values(users.lazy(), pl.LazyFrame(rows, ["userid", "field", "value"], orient="row"))
    assert merged.select("userlogintype", "usersignintype").collect().rows() == [
        ("teacher", "Validated"),
        ("teacher", "Self-Signed-In"),
        (None, None),
        (None, "Validated"),
    ]

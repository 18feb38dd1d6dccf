"""Reading back what we or Sunbird's jobs wrote."""

import pytest

from cache_platform.users import hashes


@pytest.mark.parametrize(
    ("field", "cached", "value", "same"),
    [
        ("state", "", None, True),
        ("state", None, None, True),
        ("state", None, "Goa", False),
        ("state", "goa", "Goa", False),
        ("status", "1.0", 1, True),
        ("status", "one", 1, False),
        ("state", "Goa", "Goa", True),
        ("state", "[Goa", "\\[Goa", False),
        ("firstname", "\\[Old", "[Old", True),
        ("firstname", "[Old", "[Old", False),  # it would kill Sunbird's reader
        ("firstname", '\\["a", "b"]', '["a","b"]', False),
        ("grade", '["1","2"]', '["1","2"]', True),
        ("grade", '\\["1", "2"]', '["1","2"]', True),
        ("grade", '["2","1"]', '["1","2"]', False),
        ("grade", "[1", '["1"]', False),
        ("grade", "[ ]", None, True),
        ("state", "[]", None, True),
        ("framework_crops", '[ "Rice" ]', '["Rice"]', True),
        ("profileusertypes", '[{"subType": null, "type": "teacher"}, {}]', '[{"type":"teacher"}]', True),
    ],
)
def test_another_spelling_of_the_same_value_is_no_difference(field, cached, value, same):
    assert hashes.says(field, cached, value) is same


@pytest.mark.parametrize(
    ("field", "guest"),
    [("userlogintype", True), ("theirs", True), ("state", False), ("externalid", False), ("framework_crops", False)],
)
def test_a_guest_has_only_what_the_app_said(field, guest):
    assert hashes.is_guest({"usersignintype": "Validated", field: "x"}) is guest


def test_a_hash_gives_back_its_row():
    full = {"firstname": "\\[A", "lastname": "B", "status": "1.0", "grade": '[ "1" ]', "framework_crops": '["Rice"]'}
    odd = {"status": "9" * 10, "grade": "1st", "framework_crops": "Rice", "theirs": "[1]"}
    users = hashes.users_of({"u": full, "v": odd})
    assert users.select("userid", "username", "status", "grade", "framework_other").rows() == [
        ("u", "[A B", 1, '["1"]', '{"crops":["Rice"]}'),
        ("v", None, None, None, None),
    ]

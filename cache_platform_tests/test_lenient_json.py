import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_platform.lenient_json import leniently


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "\\ud83d", "अ", '"'])).map("".join))
def test_only_a_half_with_no_partner_is_replaced(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert leniently(msgspec.json.decode, json.dumps([text, 1])) == [whole, 1]


def test_what_is_not_json_for_another_reason_is_still_refused():
    with pytest.raises(msgspec.DecodeError):
        leniently(msgspec.json.decode, b'["\\ud83d", oops]')

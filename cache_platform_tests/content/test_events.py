"""What learning graph events ask for."""

import pickle

import pytest

from cache_platform.content.events import Change, asks_of
from cache_platform.sandbox.sample_events import graph_event
from cache_platform_tests.messages import SENT, messages


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"nodeUniqueId": None}, "no_node_id"),
        ({"objectType": ""}, "no_object_type"),
        ({"transactionData": None}, "no_properties"),
        ({"transactionData": {"addedRelations": []}}, "no_properties"),
        ({"transactionData": {"properties": {"a": {"ov": 1}, "b": None}}}, "no_properties"),
    ],
)
def test_an_event_with_nothing_to_cache_is_counted_by_reason(changed, reason):
    asks = asks_of(messages(graph_event("n", {"name": "x"}) | changed))
    assert (asks.content, asks.counts) == ({}, {f"skipped/{reason}": 1})


def test_each_change_is_stamped_with_its_ets_or_else_the_time_of_sending():
    asks = asks_of(
        messages(
            graph_event("n", {"name": "", "createdOn": "soon", "lastUpdatedOn": None}) | {"ets": "5"},
            graph_event("n", {"name": "x"}) | {"ets": None, "operationType": None},
            graph_event("n", {"name": "y"}, operation="delete", ets=6),
        )
    )
    assert asks.content["n"] == [
        Change(b'{"name":null,"lastUpdatedOn":null}', (5, 0), "n", "Content"),
        Change(b'{"name":"x"}', (SENT, 1), "n", "Content"),
        Change(None, (6, 2), "n", "Content"),
    ]
    assert asks.counts == {"applied": 3, "unreadable_dates": 1}


def test_a_dial_code_is_kept_in_upper_case_with_its_dates_as_they_came():
    properties = {"createdOn": "2024-01-01", "dialcodes": ["other"]}
    asks = asks_of(messages(graph_event("ab1", properties, kind="DIALCODE", ets=5)))
    assert asks.dialcodes == {
        "AB1": [Change(b'{"createdOn":"2024-01-01","dialcodes":["other"]}', (5, 0), "ab1", "DIALCODE")]
    }
    assert (asks.content, asks.named_codes) == ({}, set())


def test_content_names_codes_in_either_property():
    used, reserved = {"dialcodes": [" ab1 ", "", " ", 7, "x" * 100]}, {"reservedDialcodes": {"C": 0}}
    assert asks_of(messages(graph_event("m", used), graph_event("n", reserved))).named_codes == {"AB1", "C"}


def test_asks_reach_another_process_whole():
    content = graph_event("n", {"dialcodes": ["ab1"], "name": "पाठ"})
    asks = asks_of(messages(content, graph_event("c", kind="DialCode", operation="DELETE"), ["no object"]))
    assert all(vars(asks).values())
    assert pickle.loads(pickle.dumps(asks)) == asks

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cache_platform.content.entry import INHERITED, Entry, decode_stamps, encode
from cache_platform.content.events import Change
from cache_platform.content.properties import mistyped, named_dialcodes, typed


@pytest.mark.parametrize(
    ("name", "given_as", "cached"),
    [
        ("medium", "Hindi", ["Hindi"]),
        ("medium", ' ["Hindi", null]', ["Hindi"]),
        ("subject", "[draft", ["[draft"]),
        ("gradeLevel", 5, [5]),
        ("keywords", ["a", None], ["a"]),
        ("keywords", [None], []),
        ("keywords", "", None),
        ("board", '["CBSE"]', '["CBSE"]'),
        ("size", 123456789012345678901234567890, 123456789012345678901234567890),
        ("nested", {"a": None, "b": [None, {"c": None}]}, {"b": [{}]}),
        ("createdOn", "2021-02-12T01:16:07.750+0530", 1613072767750),
        ("createdOn", "2021-02-12 01:16:07:750+0530", 1613072767750),
        ("createdOn", "2021-02-11T19:46:07.75Z", 1613072767750),
        ("createdOn", "2021-02-11T19:46:07", 1613072767000),
        ("createdOn", "1613072767750", 1613072767750),
        ("createdOn", " 999999999999 ", 999999999999),
        ("createdOn", "1613072767", None),  # seconds, which would read as 1970
        ("lastUpdatedOn", 1.585729524e12, 1585729524000),
        ("createdOn", "last week", None),
        ("createdOn", True, None),
        ("name", "", None),
    ],
)
def test_properties_get_the_types_that_readers_need(name, given_as, cached):
    assert typed({name: given_as}, with_dates=True).get(name) == cached


def test_only_what_a_reader_would_choke_on_is_mistyped():
    document = {"medium": "Hindi", "subject": ["Maths"], "board": None, "name": "", "createdOn": "soon"}
    assert mistyped(document, with_dates=True) == ["medium", "board", "createdOn"]


@pytest.mark.parametrize("value", [["ab1"], {"AB1": 0}, '["AB1"]', '{"ab1": 3}'])
def test_codes_are_named_in_four_forms(value):
    assert named_dialcodes({"dialcodes": value, "reservedDialcodes": "not json"}) == ["AB1"]


def model(inherited, changes):
    """The rule as it is stated: sort by time, then apply one at a time."""
    entry = inherited and dict(inherited)
    for change in sorted(changes, key=lambda change: change.stamp):
        entry = None if change.properties is None else (entry or {}) | json.loads(change.properties)
        if entry is not None:
            entry = {"identifier": "n", "objectType": "T"} | {k: v for k, v in entry.items() if v is not None}
    return entry


properties = st.dictionaries(st.sampled_from(["a", "b", "c", "identifier"]), st.none() | st.integers(1, 9), min_size=1)
events = st.lists(st.tuples(st.integers(0, 4), st.none() | properties), min_size=1, max_size=7)


@settings(max_examples=1000)
@given(st.sampled_from([None, {"a": 0, "z": 0}]), events, st.data())
def test_order_and_repeats_make_no_difference(inherited, events, data):
    changes = [
        Change(values and encode(values), (ets, offset), "n", "T") for offset, (ets, values) in enumerate(events)
    ]
    repeats = data.draw(st.lists(st.sampled_from(changes), max_size=3))
    document, stamps = inherited and encode(inherited), None
    for change in data.draw(st.permutations(changes + repeats)):
        entry = Entry(document, stamps and decode_stamps(stamps), with_dates=True)
        change.apply(entry)
        document, stamps = None if entry.properties is None else encode(entry.properties), encode(entry.stamps)
    assert entry.properties == model(inherited, changes)


def test_a_loaded_value_never_replaces_or_revives_an_events():
    entry = Entry(None, None, with_dates=True)
    entry.update({"name": "event", "board": None}, (5, 0), "n", "T")
    entry.update({"name": "loaded", "board": "loaded", "new": "loaded"}, INHERITED, "n", None)
    assert entry.properties == {"name": "event", "new": "loaded", "identifier": "n", "objectType": "T"}


def test_a_delete_of_what_was_never_seen_outlasts_an_older_event():
    entry = Entry(None, None, with_dates=True)
    entry.delete((5, 0), "n", "T")
    entry.update({"name": "late"}, (4, 1), "n", "T")
    assert entry.properties is None

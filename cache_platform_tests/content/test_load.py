from unittest.mock import Mock

import pytest

from cache_platform.content import load
from cache_platform.content.store import EntryStore
from cache_platform.sandbox.sample_events import graph_event
from cache_platform.stores.unlogged import Unlogged
from cache_platform_tests.world import once_before

CODE = {
    "identifier": "ab12",
    "channel": "0123",
    "batchcode": "b, 1",
    "generated_on": "2020-01-02T03:04:05",
    "dialcode_index": 7,
}


def test_content_loads_under_what_events_set(world):
    world.graph(graph_event("do_1", {"name": "Event"}, ets=1), graph_event("do_3", operation="DELETE", ets=1))
    world.run("sync", "content")
    lines = [
        '{"_source": {"identifier": "do_1", "name": "Loaded", "medium": "Hindi", "board": null}}',
        "",
        '{"identifier": "do_2", "createdOn": "2021-02-12T01:16:07.750+0530"}',
        '{"identifier": "do_3"}',
    ]
    (world.folder / "export.json").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert "Loaded 3 entries" in world.run("load", "content", "export.json")
    assert world.entries() == {
        "do_1": {"identifier": "do_1", "objectType": "Content", "name": "Event", "medium": ["Hindi"]},
        "do_2": {"identifier": "do_2", "createdOn": 1613072767750},
    }
    world.run("check", "content")


def test_a_bad_line_is_named_and_its_neighbours_load(world):
    (world.folder / "export.json").write_text('{"identifier": "a"}\n{"oops\n{"name": "x"}\n{"identifier": "b"}\n')
    error = world.fail("load", "content", "export.json")
    assert "line 2: not JSON" in error
    assert "line 3: no `identifier`" in error
    assert set(world.entries()) == {"a", "b"}


@pytest.mark.parametrize(
    "text",
    [
        'identifier,channel,batchcode,status,generated_on,dialcode_index\nab12,0123,"b, 1",,2020-01-02T03:04:05,7.0\n',
        "\ufeffDial codes\r\n\r\nIDENTIFIER; Channel ;batchCode;Generated On;dialcode_index;\r\n"
        ";;;;;\r\nab12;0123;b, 1;2020-01-02T03:04:05;7,0;\r\n",
        "sep=\t\nidentifier\tchannel\tbatchcode\tgenerated_on\tdialcode_index\n"
        "ab12\t0123\tb, 1\t2020-01-02T03:04:05\t7",
    ],
)
def test_dial_codes_load_however_the_file_was_saved(world, text):
    (world.folder / "codes.csv").write_text(text, newline="")
    world.run("load", "dialcodes", "codes.csv")
    assert world.entries(world.dialcode_db) == {"AB12": CODE}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"ab12,0123\n", "no header row"),
        (b"identifier,channel\nab12,1.2679E+16\n", "a spreadsheet has turned the channel"),
        (b"identifier,channel\nab12,126789012345678000\n", "lost its leading zero"),
        (b"identifier,channel\nab12,01,extra\n", "line 2: 3 cell(s) under 2 headings"),
        (b'identifier,channel\nab12,"01\n', "broken quoting"),
        ("identifier\nab12\n".encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_an_unusable_file_says_why(world, data, said):
    if data:
        (world.folder / "codes.csv").write_bytes(data)
    assert said in world.fail("load", "dialcodes", "codes.csv")
    assert world.entries(world.dialcode_db) == {}


def test_json_in_a_cell_survives_both_ways_of_quoting(world):
    lines = ["identifier,metadata", r'A,"{\"a\":1,\"b\":2}"', r"B,{\"a\":1}", r'C,"{""a"":""\u0939 \""x\""""}"']
    (world.folder / "codes.csv").write_text("\n".join(lines))
    world.run("load", "dialcodes", "codes.csv")
    cached = {code: entry["metadata"] for code, entry in world.entries(world.dialcode_db).items()}
    assert cached == {"A": '{"a":1,"b":2}', "B": '{"a":1}', "C": r'{"a":"\u0939 \"x\""}'}


@pytest.mark.parametrize(
    ("bad", "said", "loaded"),
    [
        (b'B,"Big" Books', "line 3: broken quoting", "AC"),
        (b'B,"{\\"a\\":\n\\"b\\"}",', "line 3: broken quoting; line 4: the identifier is not", "AC"),
        (b'B,"open', "from line 3 on: broken quoting", "A"),
        (b"B,caf\xe9", "at line 3. Save or export it as UTF-8. Entries loaded before it: 1.", "A"),
    ],
)
def test_a_line_that_cannot_be_read_costs_no_line_before_it(world, bad, said, loaded):
    (world.folder / "codes.csv").write_bytes(b"identifier,publisher\nA,p\n" + bad + b"\nC,p\n")
    assert said in world.fail("load", "dialcodes", "codes.csv")
    assert set(world.entries(world.dialcode_db)) == set(loaded)
    world.run("check", "dialcodes")


def test_ctrl_c_just_after_a_write_leaves_the_table_all_that_the_cache_has(world, monkeypatch):
    world.run("load", "dialcodes", written(world, "identifier\nA"))
    monkeypatch.setattr(load, "ENTRIES_AT_ONCE", 2)
    once_before(monkeypatch, Unlogged, "add", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        load.load(EntryStore(world.connections(), "dialcode"), written(world, "identifier\nB\nC\nD"))
    assert "0 of 3 entries differ" in world.run("check", "dialcodes")


def written(world, text):
    (world.folder / "codes.csv").write_text(text)
    return world.folder / "codes.csv"

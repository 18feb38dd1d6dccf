"""A small course, with each report worked out by hand."""

import csv
import io
import json
import tempfile
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations
from pathlib import Path
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import pyzipper

from cache_platform.errors import PlatformError
from cache_platform.reports import consent, files, inputs, pieces, rules
from cache_platform.sandbox.database import COURSE_TABLES
from cache_platform.sandbox.sample_events import graph_event
from cache_platform.sandbox.sample_users import encrypt
from cache_platform.stores import cassandra
from cache_platform.stores.ring import RING
from cache_platform.users import rebuild
from cache_platform_tests.operations.test_upkeep import decoded
from cache_platform_tests.world import COURSES, WORKER, no_scan_is_left

EVENING = datetime(2024, 3, 9, 19, 0, tzinfo=UTC)  # already the 10th in India
FIRST = ["Collection Id", "Collection Name", "Batch Id", "Batch Name", "User UUID"]
BATCH = ["c1", "विज्ञान", "BatchId_b1", "'=1+1"]
HIERARCHY = {
    "name": "विज्ञान",
    "channel": "board",
    "userConsent": "yes",
    "children": [
        {"identifier": "unit", "children": [{"identifier": f"l{n}"} for n in range(6)]},
        {
            "identifier": "unit2",
            "children": [{"identifier": "l0"}, {"identifier": "q1", "name": "Quiz", "contentType": "SelfAssess"}],
        },
        {"identifier": "empty", "contentType": "CourseUnit"},
        {
            "identifier": "q2",
            "objectType": "QuestionSet",
            "primaryCategory": "Practice Question Set",
            "children": [{"identifier": "one"}],
        },
    ],
}  # eight leaves: l0 to l5, q1 and q2


def attempt(user, content, name, score, most, day=1, batch="b1", questions=None):
    key = {"user_id": user, "course_id": "c1", "batch_id": batch, "content_id": content, "attempt_id": name}
    return key | {
        "total_score": score,
        "total_max_score": most,
        "last_attempted_on": EVENING.replace(day=day),
        "question": questions,
    }


@pytest.fixture
def world(world):
    world.with_courses()
    world.set(encryption_key="SunBird", report_password="open sesame")
    world.put(
        "organisation",
        {"id": "board", "orgname": "Board"},
        {"id": "s", "orgname": 'Hill, "Top"', "externalid": "007", "organisationtype": 2},
    )
    world.put(
        "location",
        *({"id": kind, "type": kind, "name": kind.title()} for kind in ("state", "district", "block", "cluster")),
    )
    places = json.dumps([{"id": kind} for kind in ("state", "district", "block", "cluster")])
    world.user("a", firstname="లక్ష్మి", lastname="రావు", profilelocation=places, framework={"board": ["CBSE"]})
    world.change(
        "a",
        profileusertype='{"type":"teacher","subType":"hm"}',
        email=encrypt("a@example.org", "SunBird"),
        phone="+15550001",
    )
    world.put("user_organisation", {"userid": "a", "organisationid": "s"})
    world.user("b", rootorgid="other"), world.user("c"), world.user("deleted", status=2)
    world.put(
        "course_batch",
        *({"courseid": "c1", "batchid": b, "name": "=1+1"} for b in ("b1", "nobody")),
        {"courseid": "lost", "batchid": "b3"},
    )
    world.put("content_hierarchy", {"identifier": "c1", "hierarchy": json.dumps(HIERARCHY)})
    enrolled = {"courseid": "c1", "batchid": "b1", "active": True, "enrolled_date": EVENING}
    world.put(
        "user_enrolments",
        enrolled | {"userid": "a", "contentstatus": {"l0": 2, "l1": 1, "removed": 2}},
        enrolled
        | {
            "userid": "b",
            "enrolled_date": None,
            "enrolleddate": "2024-01-31 18:29:59:999+0000",
            "completedon": EVENING,
            "certificates": [{"id": "x"}],
        },
        enrolled | {"userid": "c", "contentstatus": dict.fromkeys([*(f"l{n}" for n in range(6)), "q1", "q2"], 2)},
        enrolled | {"userid": "deleted"},
        enrolled | {"userid": "unknown"},
        enrolled | {"userid": "left", "active": False},
        enrolled | {"userid": "undated", "enrolled_date": None},
    )
    questions = [
        (
            "x",
            EVENING,
            5.0,
            -1.0,
            "mcq",
            "@sum",
            [{"1": 'say "no"'}],
            [{"1": "हाँ"}, {"2": "b"}],
            "two\nlines",
            Decimal("2.5"),
        ),
        ("y", None, None, None, None, None, None, None, None, None),
    ]
    world.put(
        "assessment_aggregator",
        attempt("a", "q1", "a1", 11.0, 40.0, day=1, questions=questions),
        attempt("a", "q1", "a2", 11.0, 20.0, day=2),
        attempt("a", "q1", "a3", 3.0, 20.0, day=3),
        attempt("a", "q1", "elsewhere", 20.0, 20.0, batch="b2"),
        attempt("a", "q2", "a4", 7.0, 25.0),
        attempt("b", "q2", "b1", 0.0, 0.0),
        attempt("b", "l0", "b2", 1.0, 1.0),
        attempt("left", "q1", "l1", 1.0, 1.0),
    )
    given = {"consumer_id": "board", "object_id": "c1", "status": "ACTIVE", "last_updated_on": EVENING}
    world.put(
        "user_consent",
        *(given | {"user_id": user} for user in ("a", "deleted")),
        given | {"user_id": "b", "status": "REVOKED"},
        given | {"user_id": "c", "expiry": EVENING},
        given | {"user_id": "unknown", "consumer_id": "other"},
    )
    rebuild.publish(store := world.store(), rebuild.stage(store, *rebuild.plan(store)))  # reports need no cache
    return world


def name_of(batch, kind):
    return f"{batch}_{kind}_{datetime.now(ZoneInfo('Asia/Kolkata')):%Y%m%d}"


def cells(data):
    assert data.startswith(b"\xef\xbb\xbf")
    assert data.endswith(b"\r\n")
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def report(kind, batch="b1", folder="out"):
    if kind != "userinfo":
        return cells(Path(folder, f"{name_of(batch, kind)}.csv").read_bytes())
    with pyzipper.AESZipFile(Path(folder, f"{name_of(batch, kind)}.zip")) as archive:
        (member,) = archive.infolist()
        assert member.wz_aes_strength == 3  # 256 bits
        assert member.date_time[0] > 1980
        with pytest.raises(RuntimeError):
            archive.read(member)
        return cells(archive.read(member, b"open sesame"))


@pytest.fixture(params=[1, 2, 5000])
def pages(request, monkeypatch):
    """Small ones end in the middle of a learner's attempts. Small pieces cut a batch, as if it were huge."""
    monkeypatch.setattr(inputs, "_SPILL_BYTES", request.param)
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", request.param)
    monkeypatch.setattr(cassandra, "PAGE_ROWS", request.param)
    monkeypatch.setattr(cassandra, "PAGES_AT_ONCE", 1)


def test_progress(world, pages):
    out = world.run("report", "progress", "--batch", " BatchId_b1 ", "--out", "out")
    assert "1 of 5 learners are missing from the user table" in out
    headings = (
        "State,District,Org Name,School Id,School Name,Block Name,Cluster Name,User Type,User Sub Type,Declared Board"
    )
    headings += ",Enrolment Date,Completion Date,Certificate Status,Progress,Total Score,q1 - Score,q2 - Score"
    profile = ["State", "District", "Board", "007", 'Hill, "Top"', "Block", "Cluster", "teacher", "hm", "CBSE"]
    assert report("progress") == [
        [*FIRST, *headings.split(",")],
        [*BATCH, "a", *profile, "10/03/2024", "", "", "13", "40%", "55%", "28%"],
        [*BATCH, "b", *[""] * 10, "31/01/2024", "10/03/2024", "Issued", "100", "", "", ""],
        [*BATCH, "c", "", "", "Board", *[""] * 7, "10/03/2024", "", "", "100", "", "", ""],
        [*BATCH, "deleted", *[""] * 10, "10/03/2024", "", "", "0", "", "", ""],
        [*BATCH, "unknown", *[""] * 10, "10/03/2024", "", "", "0", "", "", ""],
    ]


def test_response(world, pages):
    world.run("report", "response", "--batch", "b1", "--out", "out")
    headings = "QuestionSet Id,QuestionSet Title,Attempt Id,Attempted On,Question Id,Question Type,Question Title"
    headings += (
        ",Question Description,Question Duration,Question Score,Question Max Score,Question Options,Question Response"
    )
    asked = ["x", "mcq", "'@sum", "two\nlines", "3", "-1.0", "5.0", '[{"1":"हाँ"},{"2":"b"}]', '[{"1":"say \\"no\\""}]']
    assert report("response") == [
        [*FIRST, *headings.split(",")],
        [*BATCH, "a", "q1", "Quiz", "a1", "2024-03-02T00:30:00+05:30", *asked],
        [*BATCH, "a", "q1", "Quiz", "a1", "2024-03-02T00:30:00+05:30", "y", *[""] * 6, "[]", "[]"],
        [*BATCH, "a", "q1", "Quiz", "a2", "2024-03-03T00:30:00+05:30", *[""] * 9],
        [*BATCH, "a", "q1", "Quiz", "a3", "2024-03-04T00:30:00+05:30", *[""] * 9],
        [*BATCH, "a", "q2", "", "a4", "2024-03-02T00:30:00+05:30", *[""] * 9],
        [*BATCH, "b", "l0", "", "b2", "2024-03-02T00:30:00+05:30", *[""] * 9],
        [*BATCH, "b", "q2", "", "b1", "2024-03-02T00:30:00+05:30", *[""] * 9],
    ]


@pytest.mark.parametrize("rows_at_once", [1, 100], ids=["in pieces", "at once"])
@pytest.mark.parametrize("scan_above", [0, 100], ids=["consents scanned", "consents asked for by key"])
def test_userinfo_leaves_only_in_the_zip(world, monkeypatch, scan_above, rows_at_once):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", rows_at_once)
    monkeypatch.setattr(consent, "SCAN_ABOVE_SHARE", scan_above)
    for name in ("dagster", "tmp"):
        (world.folder / name).mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(world.folder / "dagster"))
    monkeypatch.setattr(tempfile, "tempdir", str(world.folder / "tmp"))
    out = world.run("report", "userinfo", "--batch", "b1", "--org", "board", "--out", "out")
    assert "1 consent expired, 1 consent revoked, 1 deleted, 1 no consent" in out
    headings = "User Name,User Type,User Sub Type,State,District,Block,Cluster,School Id,School Name,Org Name,Email ID"
    headings += ",Mobile Number,Consent Provided,Consent Provided Date"
    profile = ["teacher", "hm", "State", "District", "Block", "Cluster", "007", 'Hill, "Top"', "Board"]
    assert report("userinfo") == [
        [*FIRST, *headings.split(",")],
        [*BATCH, "a", "లక్ష్మి రావు", *profile, "a@example.org", "'+15550001", "true", "10/03/2024"],
    ]
    everything = decoded(world.folder) + out
    assert "write_reports" in everything
    assert "a@example.org" not in everything
    assert "open sesame" not in everything
    assert "లక్ష్మి" not in decoded(world.data_dir / "userinfo_exhaust_input")


def test_consent_is_read_afresh_and_the_custodian_org_sees_nobody(world):
    command = ("report", "userinfo", "--batch", "b1", "--org", "board", "--out", "out")
    world.set(custodian_org_id="board")
    assert "5 asked for by the custodian organisation" in world.run(*command)
    world.set(custodian_org_id="custodian")
    world.put("user_consent", {"user_id": "a", "consumer_id": "board", "object_id": "c1", "status": "REVOKED"})
    world.run(*command)
    assert len(report("userinfo")) == 1


@pytest.mark.parametrize("scan_above", [0, 100], ids=["users scanned", "users asked for by key"])
@pytest.mark.parametrize("how", ["status", "row"])
def test_userinfo_leaves_out_a_deleted_user_whose_event_has_not_come(world, monkeypatch, scan_above, how):
    monkeypatch.setattr(consent, "SCAN_ABOVE_SHARE", scan_above)
    world.change("a", status=2) if how == "status" else world.remove("a")
    assert "2 deleted" in world.run("report", "userinfo", "--batch", "b1", "--org", "board", "--out", "out")
    assert len(report("userinfo")) == 1


def test_a_time_that_no_calendar_holds_fails_no_report(world):
    far = EVENING.timestamp() * 10**9  # nanoseconds, written as milliseconds
    learner = {"userid": "a", "courseid": "c1", "batchid": "b1"}
    world.put("user_enrolments", learner | {"enrolled_date": int(far), "completedon": -(2**63)})
    world.put("assessment_aggregator", attempt("a", "q1", "a1", 1.0, 1.0) | {"last_attempted_on": int(far)})
    given = {"user_id": "a", "consumer_id": "board", "object_id": "c1"}
    world.put("user_consent", given | {"last_updated_on": int(far), "expiry": int(far)})
    for kind in ("progress", "response", "userinfo"):
        world.run("report", kind, "--batch", "b1", "--org", "board", "--out", "out")
    assert report("progress")[1][15:17] == ["30/12/9999", "02/01/0001"]
    assert "9999-12-30T05:30:00+05:30" in {row[8] for row in report("response")}
    assert report("userinfo")[1][-1] == "30/12/9999"


def test_a_report_is_of_the_table_that_its_own_run_built(world, monkeypatch):
    make = files.make

    def after_another_run_commits(connections, *arguments):
        inputs.input_table(connections.root, "progress").replace([])
        return make(connections, *arguments)

    monkeypatch.setattr(files, "make", after_another_run_commits)
    world.run("report", "progress", "--batch", "b1", "--out", "out")
    assert len(report("progress")) == 6


def test_another_org_sees_only_its_own_users_in_its_own_folder(world):
    assert "4 not of this organisation" in world.run(
        "report", "progress", "--batch", "b1", "--org", "other", "--out", "out"
    )
    world.run("report", "progress", "--batch", "b1", "--org", "../other", "--out", "out")
    assert [row[4] for row in report("progress", folder="out/other")[1:]] == ["b"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["%2E%2E%2Fother", "other"]


@pytest.mark.parametrize("kind", ["userinfo", "progress", "response"])
def test_one_bad_batch_fails_alone_and_an_empty_one_gives_the_header(world, monkeypatch, kind):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 3)
    error = world.fail("report", kind, "--all", "--org", "board", "--out", "out")
    assert error == "No report for batch b3: course lost has no hierarchy that can be read."
    assert len(report(kind)) > 1
    assert len(report(kind, "nobody")) == 1
    assert pl.read_delta(str(world.data_dir / f"{kind}_exhaust_input"))["userid"].n_unique() == 5


def test_each_refusal_is_one_line_and_leaves_no_file(world):
    command = ("report", "userinfo", "--out", "out", "--batch")
    assert "batch typo: there is no such batch" in world.fail(*command, "typo", "--org", "board")
    assert "must name the organisation" in world.fail(*command, "b1")
    assert "organisation that asks is blank" in world.fail("report", "progress", "--all", "--org", " ", "--out", "out")
    assert "--out must be a folder" in world.fail("report", "progress", "--all", "--out", "gs://bucket/out")
    for key in ("Sun", "Wrong!!", None):
        world.set(encryption_key=key)
        assert "ENCRYPTION_KEY" in world.fail(*command, "b1", "--org", "board")
    world.set(report_password=None)
    assert "REPORT_PASSWORD is not set" in world.fail(*command, "b1", "--org", "board")
    assert not list(Path("out").iterdir())


def test_a_failure_in_a_later_piece_keeps_the_earlier_report(world, monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 1)
    command = ("report", "userinfo", "--batch", "b1", "--org", "board", "--out", "out")
    world.run(*command)
    earlier = {path: path.read_bytes() for path in Path("out").iterdir()}
    world.change("c", email=encrypt("c@example.org", "another key"))
    world.put(
        "user_consent",
        {"user_id": "c", "consumer_id": "board", "object_id": "c1", "expiry": datetime(2999, 1, 1, tzinfo=UTC)},
    )
    world.run("rebuild")
    assert "A contact does not decrypt" in world.fail(*command)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == earlier


def test_the_content_table_overrides_the_hierarchys_root(world):
    world.set(env=world.env)
    world.graph(graph_event("c1", {"userConsent": "No"}))
    world.run("sync", "content")
    world.set(env=WORKER)
    assert "course c1 does not ask for consent" in world.fail("report", "userinfo", "--batch", "b1", "--org", "board")


def test_a_table_of_only_the_users_that_events_named_makes_no_report(world):
    world.set(data_dir=world.folder / "new")
    world.run("rebuild", "--id", "a")
    assert "Run `cache-platform rebuild` first" in world.fail("report", "progress", "--batch", "b1")


def test_attempts_that_are_not_kept_together_by_learner_are_refused(world):
    by_content = COURSE_TABLES["assessment_aggregator"].replace("batch_id, content_id,", "content_id, batch_id,")
    world.database.recreate("by_content", {"attempts": by_content})
    table = world.connections().cassandra.table("by_content", "courses_keyspace", "attempts", rules.RAW_ATTEMPT, [])
    with pytest.raises(PlatformError, match="does not begin with batch_id, course_id, user_id"):
        next(table.groups(RING, rules.ATTEMPT_KEY, 100))


@pytest.mark.parametrize(
    "emptied",
    [tables for n in (1, 2, 3) for tables in combinations(("enrolments", "attempts", "consents"), n)],
    ids=str,
)
def test_any_of_the_tables_may_be_empty(world, emptied):
    names = {
        "enrolments": f"{COURSES}.user_enrolments",
        "attempts": f"{COURSES}.assessment_aggregator",
        "consents": f"{world.keyspace}.user_consent",
    }
    for table in emptied:
        world.database.session.execute(f"TRUNCATE {names[table]}")
    for kind, needs, learners in (
        ("progress", {"enrolments"}, {"a", "b", "c", "deleted", "unknown"}),
        ("response", {"enrolments", "attempts"}, {"a", "b"}),
        ("userinfo", {"enrolments", "consents"}, {"a"}),
    ):
        world.run("report", kind, "--batch", "b1", "--org", "board", "--out", "out")
        header, *rows = report(kind)
        assert header[:5] == FIRST
        assert {row[4] for row in rows} == (learners if needs.isdisjoint(emptied) else set())


def test_a_course_with_no_assessment_has_progress_and_no_score(world):
    world.put("content_hierarchy", {"identifier": "c1", "hierarchy": json.dumps({"children": [{"identifier": "l0"}]})})
    world.run("report", "progress", "--batch", "b1", "--out", "out")
    header, *rows = report("progress")
    assert header[-2:] == ["Progress", "Total Score"]
    assert [row[-2:] for row in rows] == [["100", ""]] * 3 + [["0", ""]] * 2


def test_a_failure_while_consents_are_set_aside_leaves_no_thread_waiting(world, monkeypatch):
    monkeypatch.setattr(consent, "_PAGES_PER_FILE", 1)
    monkeypatch.setattr(pl.DataFrame, "write_parquet", Mock(side_effect=OSError("no space")))
    connections = world.connections()
    with (
        no_scan_is_left(),
        pytest.raises(OSError, match="no space") as kept,
        consent.consents_to(connections, "board", 9),
    ):
        pass
    assert kept.traceback


def test_a_negative_score_is_spelt_alike_in_its_column_and_the_total(world):
    world.put("assessment_aggregator", attempt("c", "q1", "c1", -1.0, 3.0))
    world.run("report", "progress", "--batch", "b1", "--out", "out")
    header, *rows = report("progress")
    (cells,) = [dict(zip(header, row, strict=True)) for row in rows if row[4] == "c"]
    assert cells["Total Score"] == cells["q1 - Score"] == "-33%"

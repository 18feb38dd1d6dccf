import json
import time
from functools import partial
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cache_platform.sandbox.sample_events import audit_event
from cache_platform.streams import consume
from cache_platform.streams.dead_letters import DeadLetters
from cache_platform.streams.messages import DeadLetter
from cache_platform.users import api_answers, api_source, rebuild
from cache_platform.users.fields import CACHED
from cache_platform.users.tables import UserTables
from cache_platform_tests.messages import messages

PLACES = {"s1": "state", "s2": "State", "d": "district", "b": "block", "c": "cluster", "h": "school"}
text = st.none() | st.text(st.characters(codec="utf-8"), max_size=6)
word = st.sampled_from([None, "", "teacher", "hm", '"['])
user_type = st.fixed_dictionaries({}, optional={"type": word, "subType": word})
broken = st.sampled_from([None, "", "[{", "7"])
profiles = st.fixed_dictionaries(
    {
        "firstname": text,
        "lastname": text,
        "email": text,
        "phone": text,
        "status": st.sampled_from([1, None]),
        "rootorgid": st.sampled_from(["board", "custodian", "unknown", None]),
        "usertype": word,
        "usersubtype": word,
        "profileusertype": broken | user_type.map(json.dumps),
        "profileusertypes": broken | st.lists(user_type, max_size=3).map(json.dumps),
        # Three locations at least: with fewer, the API cannot tell the school.
        "locationids": st.lists(st.sampled_from(list(PLACES)), min_size=3, unique=True),
        "profilelocation": broken
        | st.lists(st.sampled_from(list(PLACES)), min_size=3, unique=True).map(
            lambda ids: json.dumps([{"id": i} for i in ids])
        ),
        "framework": st.dictionaries(
            st.sampled_from(["id", "board", "medium", "gradeLevel", "subject", "Other"]),
            st.lists(st.text(st.characters(codec="utf-8"), max_size=3), max_size=2),
        ),
    }
)
joined = st.sampled_from(
    [None, "2021-03-09 11:31:23:189+0530", "2021-03-09 06:01:23:189+0000", "2022-01-01 00:00:00:000+0000"]
)
memberships = st.dictionaries(st.sampled_from(["board", "x", "y"]), st.tuples(st.none() | st.booleans(), joined))


@pytest.fixture
def world(world):
    world.set(user_source="api")
    return world


def test_both_sources_give_the_same_user(world):
    world.put("location", *({"id": key, "type": kind, "name": f"[{key}", "code": key} for key, kind in PLACES.items()))
    world.put("organisation", {"id": "board", "orgname": "Board"})
    world.put("organisation", *({"id": s, "orgname": s.upper(), "externalid": s, "organisationtype": 2} for s in "xy"))
    ids = []

    @settings(max_examples=200)
    @given(profiles, memberships)
    def add_user(profile, joined):
        ids.append(f"id {len(ids)}/?#%")
        world.put("user", profile | {"id": ids[-1]})
        rows = (
            {"userid": ids[-1], "organisationid": o, "isdeleted": d, "orgjoindate": j} for o, (d, j) in joined.items()
        )
        world.put("user_organisation", *rows)

    add_user()
    results = []
    for source in ("api", "cassandra"):
        world.set(user_source=source)
        store = world.store()
        users = store.source.read(ids, store.cache.users).users
        results.append(users.select(*CACHED, "username", "framework_other").sort("userid").to_dicts())
    assert len(results[0]) == len(ids) >= 200
    assert results[0] == results[1]


def test_ids_come_from_the_table_and_the_cache_with_no_cassandra(world):
    for user in ("cached", "listed", "unknown"):
        world.user(user)
    world.users_db.hset("user:cached", "firstname", "Old")
    world.users_db.hset("user:guest", "userlogintype", "student")
    world.set(cassandra_hosts=None)
    world.run("rebuild", "--id", "listed")
    world.users_db.delete("user:listed")
    world.run("rebuild")
    assert set(world.table()) == {"cached", "listed"}
    assert {user: fields.get("firstname") for user, fields in world.all_cached().items()} == {
        "cached": "Asha",
        "listed": "Asha",
        "guest": None,
    }


def test_what_the_api_cannot_tell_keeps_its_stored_value(world):
    held = {
        "email": "cipher",
        "phone": "cipher2",
        "language": '["Hindi"]',
        "schoolname": "\\[Old",
        "schooludisecode": "1",
    }
    world.users_db.hset("user:u", mapping=held | {"lastname": "Stale"})
    world.user("u")
    world.put("user_organisation", {"userid": "u", "organisationid": "school"})
    world.api(encrypted_contacts=False)
    world.run("rebuild")
    assert held.items() <= world.cached("u").items()
    assert "lastname" not in world.cached("u")
    world.api()  # now the keys are there, and null
    world.run("rebuild")
    assert not {"email", "phone"} & set(world.cached("u"))


def test_an_event_keeps_what_only_the_cache_holds_and_replaces_a_key_of_another_type(world):
    held = {"email": "cipher", "phone": "cipher2", "language": '["Hindi"]', "schoolname": "\\[Old"}
    world.users_db.hset("user:u", mapping=held | {"lastname": "Stale"})
    world.users_db.set("user:odd", "text")
    for user in ("u", "odd", "new"):
        world.user(user)
        world.put("user_organisation", {"userid": user, "organisationid": "school"})
        world.audit(audit_event(user))
    world.api(encrypted_contacts=False)
    world.run("sync", "users")
    assert held.items() <= world.cached("u").items()
    assert "lastname" not in world.cached("u")
    for user in ("odd", "new"):
        assert world.cached(user)["firstname"] == "Asha"
        assert not held.keys() & world.cached(user).keys()


def test_an_event_for_a_lost_hash_keeps_what_only_the_table_holds(world):
    held = {"language": '["Hindi"]', "schoolname": "Old"}
    world.users_db.hset("user:u", mapping=held)
    world.user("u"), world.put("user_organisation", {"userid": "u", "organisationid": "school"})
    world.run("rebuild")
    world.users_db.delete("user:u")
    world.audit(audit_event("u"))
    world.run("sync", "users")
    assert held.items() <= world.cached("u").items()
    assert held.items() <= world.table()["u"].items()


def test_a_new_user_and_one_with_no_root_org_cost_no_look_at_the_table(world, monkeypatch):
    world.user("new"), world.user("rootless", rootorgid=None)
    world.users_db.hset("user:rootless", "firstname", "Old")
    monkeypatch.delattr(UserTables, "users_by_id")
    world.audit(audit_event("new", state="Created"), audit_event("rootless"))
    assert "2 users read" in world.run("sync", "users")


def test_a_rebuild_does_not_bring_back_a_user_who_was_scrubbed_while_it_ran(world):
    world.user("u"), world.user("other")
    world.run("rebuild", "--id=u", "--id=other")
    world.change("u", status=2)
    store = world.store()
    in_flight = store.read(["u"], store.cache.users, deleted={"u"})
    staged = rebuild.stage(store, *rebuild.plan(store))
    store.tables().log.append(store.write(in_flight, lambda _: ()).updates)
    rebuild.publish(store, staged)
    store.restore()
    assert world.cached("u") == {"userid": "u", "rootorgid": "board", "status": "2"}
    assert world.table()["u"]["firstname"] is None


def test_a_hidden_user_stays_unless_the_event_says_deleted(world):
    for user in ("blocked", "deleted", "vanished", "fine"):
        world.user(user)
    world.run("rebuild", *(f"--id={user}" for user in ("blocked", "deleted", "vanished", "fine")))
    world.change("blocked", status=0), world.change("deleted", status=2), world.remove("vanished")
    world.audit(audit_event("blocked"), audit_event("deleted", change="DeleteUser"), audit_event("vanished"))
    world.run("sync", "users")
    world.run("rebuild")
    assert world.cached("blocked")["firstname"] == world.cached("vanished")["firstname"] == "Asha"
    assert world.cached("deleted") == {"userid": "deleted", "rootorgid": "board", "status": "2"}
    world.run("check", "users", "--repair")
    assert world.cached("vanished") == {}
    assert "unverifiable" in world.run("check", "users")


def test_calls_are_concurrent_up_to_the_cap_and_failures_are_retried(world):
    world.put("user", *({"id": f"u{n}", "firstname": "A"} for n in range(100)))
    world.set(api_concurrency=10)
    world.api(delay_ms=30, failure_rate=0.02)
    world.run("rebuild", *(f"--id=u{n}" for n in range(100)))
    assert world.api()["most_at_once"] == 10
    assert len(world.all_cached()) == 100


def test_batches_that_are_read_at_once_share_the_cap(world, monkeypatch):
    monkeypatch.setattr(api_source.ApiSource, "batch_size", 10)
    world.audit(*(audit_event(f"u{n}") for n in range(40)))
    world.set(api_concurrency=5)
    world.api(delay_ms=30)
    assert "40 users not found" in world.run("sync", "users")
    assert world.api() == {"calls": 40, "most_at_once": 5}


def test_a_slow_source_is_not_taken_for_a_stalled_topic(world, monkeypatch):
    monkeypatch.setattr(api_source.ApiSource, "batch_size", 1)
    monkeypatch.setattr(consume, "STALL_SECONDS", 2)
    world.audit(audit_event("a"), audit_event("b"))
    world.api(delay_ms=2500)
    assert "2 applied" in world.run("sync", "users")


def test_the_cap_on_calls_is_shared_by_all_connections(world):
    world.set(api_calls_per_second=50)
    source, began = (store := world.store()).source, time.monotonic()
    assert len(source.read([f"u{n}" for n in range(50)], store.cache.users).absent) == 50
    assert time.monotonic() - began >= 1  # a floor, which no slow machine can break


@pytest.mark.parametrize(
    "trouble",
    [{"failure_rate": 1}, {"failure_rate": 1, "failure_status": 404}, {"failing_ids": ["u"], "failure_status": 429}],
)
def test_an_outage_never_moves_the_checkpoint(world, trouble):
    world.user("u")
    world.audit(audit_event("u"))
    world.api(**trouble)
    assert "USER_API_URL" in world.fail("sync", "users")
    world.api()
    assert "1 applied" in world.run("sync", "users")


@pytest.mark.parametrize(("cached", "events"), [(0, 3), (30, 1)])
def test_failing_on_every_real_user_is_an_outage_though_unknown_ids_are_answered(world, cached, events):
    ids = [f"u{n}" for n in range(30)]
    world.put("user", *({"id": user, "firstname": "A"} for user in ids))
    for user in ids[:cached]:
        world.users_db.hset(f"user:{user}", "firstname", "Old")
    world.audit(*map(audit_event, ids[:events]))
    world.api(failing_ids=ids)
    assert "USER_API_URL" in world.fail("sync", "users")
    world.api()
    assert f"{events} applied" in world.run("sync", "users")


def test_one_user_in_sixteen_who_always_fails_does_not_stop_the_others(world):
    ids = [f"u{n}" for n in range(800)]
    world.put("user", *({"id": user, "firstname": "A"} for user in ids))
    world.api(failing_ids=ids[::16], failure_status=500, one_answer=True)
    reading = (store := world.store()).source.read(ids, store.cache.users)
    assert (len(reading.users), sorted(reading.failed)) == (750, sorted(ids[::16]))


def test_a_user_whom_the_api_always_fails_on_becomes_a_dead_letter(world):
    world.user("poison"), world.user("fine")
    world.audit(audit_event("poison"), audit_event("fine"))
    world.api(failing_ids=["poison"], failure_status=500)
    assert "1 applied, 1 dead letters" in world.run("sync", "users")
    assert set(world.all_cached()) == {"fine"}
    world.api()
    assert "users: 1 replayed, 0 still dead" in world.run("dead-letters", "replay")
    assert set(world.all_cached()) == {"fine", "poison"}
    assert "0 dead letters" in world.run("dead-letters", "list")


def test_a_replay_gets_past_many_users_who_still_fail(world):
    ids = [f"u{n}" for n in range(60)]
    world.put("user", *({"id": user, "firstname": "A"} for user in (*ids, "fine", "mended")))
    world.run("rebuild", "--id", "fine")
    letters = [DeadLetter.of(message, "why") for message in messages(*map(audit_event, [*ids, "mended"]))]
    DeadLetters(world.connections().root, "users").add(letters)
    world.api(failing_ids=ids, failure_status=500)
    assert "61 replayed, 60 still dead" in world.run("dead-letters", "replay", "users")


def test_odd_shapes_in_an_answer_cost_only_their_field():
    answer = {
        "firstName": ["no"],
        "status": "1",
        "framework": None,
        "rootOrg": [],
        "profileUserType": {"usertype": "a"},
    }
    answer["userLocations"] = [None, {"type": "School", "name": "S", "externalid": 7}]
    (rows,) = api_answers._grouped({"u": answer})
    (user,) = api_answers.rules.users_from(rows.raw(), "c").to_dicts()
    assert (user["firstname"], user["status"], user["usertype"], user["schooludisecode"]) == (None, 1, "a", "7")


def test_each_user_is_made_of_their_own_answer_whoever_is_read_beside_them(world, monkeypatch):
    roots = [{"orgName": "Board"}, {}, None, {"orgName": "Renamed"}]
    places = [{"id": "s", "type": "school", "name": "Hill", "code": "7"}, {"id": "s", "type": "school"}]
    answers = {
        f"u{n}": {"rootOrgId": "board", "rootOrg": root, "userLocations": [place]}
        | ({"encEmail": "e"} if n % 3 else {})
        for n, (root, place) in enumerate([*product(roots, places)] * 2)
    }
    for user in answers:
        world.users_db.hset(f"user:{user}", "email", f"held by {user}")
    monkeypatch.setattr(api_source.ApiSource, "_answers", lambda _, ids: {user: answers[user] for user in ids})
    read = partial((store := world.store()).source.read, stored=store.cache.users)
    together = {row["userid"]: row for row in read(list(answers)).users.to_dicts()}
    assert together == {user: read([user]).users.row(0, named=True) for user in answers}
    assert [together[user]["orgname"] for user in ("u0", "u2", "u4", "u6")] == ["Board", None, None, "Renamed"]


def test_half_an_emoji_in_an_answer_costs_only_itself():
    body = json.dumps({"result": {"response": {"firstName": "Asha \ud83d"}}}).encode()
    assert api_source._interpret(200, body) == {"firstName": "Asha \ufffd"}

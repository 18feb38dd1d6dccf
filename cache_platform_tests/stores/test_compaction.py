import json
import random

import polars as pl
import pytest
from upath import UPath

from cache_platform.content import updater as content_updater
from cache_platform.content.tables import EntryTables
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform.stores import compaction, delta
from cache_platform.stores.compaction import compact
from cache_platform.stores.delta import Table, is_latest
from cache_platform.stores.ring import RING, Span
from cache_platform.users.tables import UserTables, newest_app_values


def log(world):
    return Table(UPath(world.data_dir), "log", {"token": pl.Int64, "ticket": pl.Int64})


def anywhere(rng):
    return rng.randint(RING.after + 1, RING.last)


def test_an_aligned_span_is_the_last_half_of_a_half_that_holds_it():
    rng = random.Random(1)
    for _ in range(300):
        last = rng.choice([anywhere(rng), RING.last, RING.after + 5, 0, -1])
        span, expected = Span(max(last - rng.randint(1, 2 ** rng.randrange(65)), RING.after), last), RING
        while halves := [h for h in expected.split(2) if h != expected and h.after <= span.after and last <= h.last]:
            (expected,) = halves
        assert span.aligned == expected


@pytest.mark.parametrize(
    ("most_rows", "hot_share"), [(3, 0), (60, 0), (60, 0.9)], ids=["trickle", "backlog", "one hot id"]
)
def test_readers_meet_few_files_and_rows_are_rewritten_few_times(world, monkeypatch, most_rows, hot_share):
    monkeypatch.setattr(delta, "PIECE_ROWS", 90)
    monkeypatch.setattr(compaction, "CROWD", 4)
    rng, table, ledger, rows = random.Random(most_rows), log(world), world.store().ledger, []
    for ticket in range(12):
        files = []
        for _ in range(10):
            new = [(7 if rng.random() < hot_share else anywhere(rng), ticket) for _ in range(rng.randint(1, most_rows))]
            files.append(table.stage(pl.DataFrame(sorted(new), table.schema, orient="row")))
            rows += new
        table.commit(files)
        compact(table, ledger)
    table = log(world)
    assert sorted(table.scan().collect().rows()) == sorted(rows)
    for token in (7, *(anywhere(rng) for _ in range(50))):
        assert sum(file.span.after < token <= file.span.last for file in table.files) <= 15
    assert len(table.files) <= 10 + 4 * len(rows) / 90
    assert len(pl.read_parquet(f"{table.folder}/*.parquet")) <= 7 * len(rows)


def test_a_log_of_versions_keeps_each_ids_newest_and_few_others(world, monkeypatch):
    monkeypatch.setattr(delta, "PIECE_ROWS", 20)
    monkeypatch.setattr(compaction, "CROWD", 4)
    rng, ledger, newest = random.Random(1), world.store().ledger, {}
    tokens = {"hot": 7, "its twin": 7} | {str(n): anywhere(rng) for n in range(60)}
    schema = {"id": pl.String, "token": pl.Int64, "ticket": pl.Int64}
    table, tickets = Table(UPath(world.data_dir), "log", schema, is_latest("id")), rng.sample(range(1000), 1000)
    for _ in range(30):
        rows = [(name, tokens[name], tickets.pop()) for name in ["hot"] * 10 + ["its twin", *rng.sample([*tokens], 8)]]
        table.append(pl.DataFrame(rows, schema, orient="row"))
        compact(table, ledger)
        for name, _, ticket in rows:
            newest[name] = max(newest.get(name, 0), ticket)
        stored = table.scan().collect()
        assert dict(stored.group_by("id").agg(pl.col("ticket").max()).rows()) == newest
        assert len(stored.filter(id="hot")) <= 10


def test_app_values_read_the_same_whichever_of_them_are_compacted_together(tmp_path):
    rng, table = random.Random(1), UserTables(UPath(tmp_path)).app
    rows = []
    for ticket in range(3000):
        field = rng.choice(["userlogintype"] * 4 + ["usersignintype", None])
        rows.append((f"u{rng.randrange(200)}", field, field and str(ticket), field and rng.randrange(6), 7, ticket))
    rng.shuffle(rows)
    values = pl.LazyFrame(rows, table.schema, orient="row")
    fewer = pl.concat([table.without_superseded(values.head(2500)), values.tail(500)])
    assert len(fewer.collect()) < 2400
    assert sorted(newest_app_values(fewer).collect().rows()) == sorted(newest_app_values(values).collect().rows())


def test_a_busy_id_leaves_one_row_in_each_log(world, monkeypatch):
    monkeypatch.setattr(compaction, "CROWD", 2)
    monkeypatch.setattr(content_updater, "BATCH_EVENTS", 1)
    for ets, name in enumerate(("First", "Last"), 1):
        world.user("u", firstname=name)
        world.audit(audit_event("u", cdata=[("UserRole", name)], ets=ets))
        world.graph(*(graph_event("do_1", {"name": f"{name} {n}"}) for n in range(3)))
        world.run("sync")
    assert world.store().tables().log.scan().collect()["firstname"].to_list() == ["Last"]
    assert world.store().tables().app.scan().collect()["value"].to_list() == ["Last"]
    (document,) = EntryTables(UPath(world.data_dir), "content").log.scan().collect()["document"]
    assert json.loads(document)["name"] == "Last 2"


def test_compaction_gives_way_to_a_rewrite(world):
    table, ledger = log(world), world.store().ledger
    table.commit([table.stage(pl.DataFrame({"token": [n], "ticket": [n]})) for n in range(compaction.CROWD)])
    with ledger.rewriting().awaited():
        compact(table, ledger)
    assert len(log(world).files) == compaction.CROWD
    compact(table, ledger)
    assert len(log(world).files) == 1


def test_upkeep_rewrites_each_log_under_the_lease_that_compaction_respects(world, monkeypatch):
    world.user("u")
    world.audit(audit_event("u")), world.graph(graph_event("do_1", {"name": "a"}))
    world.run("sync")
    commit, guarded = Table.commit, {}

    def watched(table, added, removed=(), **options):
        if removed and table.name.endswith("_updates"):
            db = world.users_db if table.name == "user_updates" else world.content_db
            guarded[table.name] = db.exists(world.store().ledger.rewriting().key)
        commit(table, added, removed, **options)

    monkeypatch.setattr(Table, "commit", watched)
    world.run("upkeep")
    assert guarded == {"user_updates": 1, "content_updates": 1}

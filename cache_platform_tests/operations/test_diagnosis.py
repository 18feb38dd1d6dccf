from contextlib import closing

import redis
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from cache_platform.content.updater import ContentUpdater
from cache_platform.sandbox.sample_events import graph_event


def test_explain_shows_three_places_with_contacts_masked(world):
    world.user("u", email="asha@example.org", phone="5550001")
    world.graph(graph_event("q1", {"status": "Live"}, kind="DialCode"))
    world.run("rebuild"), world.run("sync", "content")
    world.users_db.hset("user:u", "firstname", "Stale\x1b[2J")
    out = world.run("explain", "u")
    assert ["*", "firstname", "Asha", "Asha", "Stale?[2J"] in [line.split() for line in out.splitlines()]
    assert "cache: stale firstname" in out
    assert "example.org" not in out
    assert "5550001" not in out
    assert "They agree" in world.run("explain", " q1 ")
    assert "No source, table or cache has nobody" in world.fail("explain", "nobody")


def test_doctor_passes_a_sound_deployment_and_changes_nothing(world):
    world.with_courses()
    assert "warning" not in world.run("doctor")
    assert not world.data_dir.exists()
    assert world.users_db.dbsize() == 0


def test_doctor_says_what_to_fix(world):
    world.graph()
    world.set(dialcode_api_token="wrong", cassandra_keyspace="typo")
    world.users_db.config_set("maxmemory-policy", "allkeys-lru")
    upstream = KafkaConsumer(
        world.topics.graph, **world.topics.options, group_id=f"{world.env}-content-cache-updater-group"
    )
    try:
        with closing(upstream):
            while not upstream.assignment():
                upstream.poll(100)
            result = world.attempt("doctor")
    finally:
        world.users_db.config_set("maxmemory-policy", "noeviction")
    assert result.error == "To fix: user source, dial code API."
    for said in ("no keyspace typo", "allkeys-lru", "Sunbird's job is still consuming", "DIALCODE_API_TOKEN"):
        assert said in result.out


def test_doctor_names_misspelt_settings_and_never_their_values(world, monkeypatch):
    (world.folder / ".env").write_text("CACHE_PLATFORM_REDIS_ULR=secret\nOTHER=1")
    monkeypatch.setenv("CACHE_PLATFORM_DATADIR", "secret")
    warnings = [line for line in world.attempt("doctor").out.splitlines() if "not a setting" in line]
    assert [(line.split()[2], line.split()[-1]) for line in warnings] == [
        ("CACHE_PLATFORM_DATADIR", "CACHE_PLATFORM_DATA_DIR."),
        ("CACHE_PLATFORM_REDIS_ULR", "CACHE_PLATFORM_REDIS_URL."),
    ]
    assert "secret" not in "".join(warnings)


def test_doctor_says_where_a_stream_would_start_and_what_has_expired(world):
    world.graph(*(graph_event(f"do_{n}", {"a": 1}) for n in range(20)))
    group = f"{world.env}-content-cache-updater-group"
    assert f"a backlog of 20, from the earliest, as group {group} has no offsets" in world.attempt("doctor").out
    topic = ContentUpdater(world.connections()).topic
    topic.commit(group, topic.bounds().first)
    with closing(KafkaAdminClient(**world.topics.options)) as admin:
        admin.delete_records({TopicPartition(topic.name, p): end for p, end in topic.bounds().end.items()})
    out = world.attempt("doctor").out
    assert f"from the offsets of group {group}" in out
    assert "20 events have expired unread" in out


def test_doctor_sees_tables_of_another_db_and_two_caches_in_one(world):
    world.graph(graph_event("do_1", {"a": 1}))
    world.run("sync", "content")
    with closing(redis.Redis(port=world.sandbox.ports["redis"], db=7)) as other:
        other.set("do_2", "{}")
    url = f"redis://127.0.0.1:{world.sandbox.ports['redis']}"
    world.set(content_redis_url=f"{url}/7")
    out = world.attempt("doctor").out
    assert "move the folder aside" in out
    assert "cache-platform restore" not in out
    world.set(content_redis_url=f"{url}/6")
    assert "The content and dialcode caches need a Redis db each" in world.fail("sync", "content")


def test_doctor_sees_a_wrong_path_to_the_dial_code_api_and_a_webhook_that_is_no_url(world):
    world.set(dialcode_api_url=world.sandbox.settings().dialcode_api_url.removesuffix("read/"), webhook_url="hooks/1")
    assert world.fail("doctor") == "To fix: settings, dial code API."


def test_explain_does_not_say_that_a_table_agrees_when_there_is_none(world):
    world.content_db.set("do_1", '{"name":"x"}')
    assert "there is no table yet" in world.run("explain", "do_1")

from contextlib import closing

from kafka import KafkaConsumer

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

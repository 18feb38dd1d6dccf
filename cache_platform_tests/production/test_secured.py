"""TLS, logins, and no privilege but those that docs/security.md lists."""

import re
from pathlib import Path

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from cache_platform.operations import caches
from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform.sandbox.servers import LOGIN, PASSWORD
from cache_platform_tests.operations.test_upkeep import decoded

pytestmark = pytest.mark.slow
FLAVOUR = "secured"
PAGE = (Path(__file__).parents[2] / "docs" / "security.md").read_text()


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def world(world):
    world.with_courses()
    world.env = "test"
    ports, execute = world.sandbox.ports, world.database.session.execute
    execute(f"CREATE ROLE IF NOT EXISTS {LOGIN} WITH LOGIN = true AND PASSWORD = '{PASSWORD}'")
    for grant in block("sql").splitlines():
        execute(grant.replace("sunbird.", f"{world.keyspace}.").replace("sunbird_", "test_").replace("ENV", "test"))
    rules = [line.replace("ENV", "test").split() for line in block("text").splitlines()]
    world.topics.admin.create_acls(
        [
            ACL(
                f"User:{LOGIN}",
                "*",
                ACLOperation[what],
                ACLPermissionType.ALLOW,
                ResourcePattern(ResourceType[kind.upper()], name),
            )
            for what, kind, name in rules
        ]
    )
    world.users_db.execute_command(*block("redis").replace("PASSWORD", PASSWORD).split())
    world.set(**dict.fromkeys(("user_redis_url", "content_redis_url", "dialcode_redis_url")))
    world.set(
        tls_ca_file=world.sandbox.home / "certificates" / "ca.pem",
        redis_url=f"rediss://{LOGIN}:{PASSWORD}@127.0.0.1:{ports['redis_tls']}",
        kafka_servers=f"127.0.0.1:{ports['kafka_tls']}",
        cassandra_local_dc="datacenter1",
        cassandra_consistency="quorum",
    )
    for server in ("cassandra", "kafka"):
        world.set(**{f"{server}_tls": True, f"{server}_username": LOGIN, f"{server}_password": PASSWORD})
    return world


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_everything_works_with_the_least_privileges(world, monkeypatch, mechanism):
    (world.folder / "dagster").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(world.folder / "dagster"))
    world.set(kafka_sasl_mechanism=mechanism, report_password=PASSWORD)
    ids = world.sample(300)
    world.put("course_batch", {"courseid": "c", "batchid": "b"})
    world.put("content_hierarchy", {"identifier": "c", "hierarchy": '{"userConsent": "Yes", "channel": "o"}'})
    world.put(
        "user_enrolments",
        {"userid": ids[0], "courseid": "c", "batchid": "b", "active": True, "enrolleddate": "2024-01-01"},
    )
    assert "warning" not in world.run("doctor")
    world.run("rebuild")
    world.remove(ids[1])
    world.audit(
        audit_event(ids[0], cdata=[("UserRole", "teacher")]), audit_event(ids[1]), audit_event("x", kind="Location")
    )
    world.graph(graph_event("do_1", {"dialcodes": ["A1"]}), graph_event("do_2", operation="DELETE"))
    assert "1 dial codes fetched" in world.run("sync")
    assert world.topics.admin.list_group_offsets("test-cache-platform-users")["test-cache-platform-users"]
    world.users_db.delete(f"user:{ids[2]}"), world.content_db.delete("do_1")
    for command in ("check --repair", "rebuild", "restore", "upkeep", f"explain {ids[0]}", "report progress --all"):
        world.run(*command.split())
    world.run("report", "userinfo", "--all", "--org", "o")
    assert caches.check(world.store(), sampled=True).drifted == 0
    assert len(world.all_cached()) == 299
    assert PASSWORD not in decoded(world.folder)


@pytest.mark.parametrize(
    ("command", "changes", "named"),
    [
        ("rebuild", {"cassandra_password": "hunter2"}, "CASSANDRA_PASSWORD"),
        ("rebuild", {"cassandra_username": None}, "CASSANDRA_USERNAME"),
        ("rebuild", {"cassandra_local_dc": "mumbai"}, "CASSANDRA_LOCAL_DC"),
        ("rebuild", {"tls_ca_file": None}, "Cassandra's certificate is not trusted"),
        ("restore", {"tls_ca_file": None}, "Redis's certificate is not trusted"),
        ("restore", {"redis_url": f"rediss://{LOGIN}:hunter2@127.0.0.1:{{redis_tls}}"}, "Redis refused the login"),
        ("sync content", {"kafka_password": "hunter2"}, "KAFKA_PASSWORD"),
        ("sync content", {"tls_ca_file": None, "redis_url": "redis://127.0.0.1:{redis}"}, "TLS_CA_FILE"),
    ],
)
def test_a_wrong_secret_or_an_unknown_authority_is_named_and_never_quoted(world, command, changes, named):
    world.set(**{name: value and value.format(**world.sandbox.ports) for name, value in changes.items()})
    error = world.fail(*command.split())
    assert named in error
    assert "hunter2" not in error
    assert PASSWORD not in error

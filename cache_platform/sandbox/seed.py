"""Fills the sandbox with sample data. It takes a `Sandbox`, never settings, so it can write nowhere else."""

import shutil
from contextlib import closing

import redis

from cache_platform.progress import counting
from cache_platform.sandbox import sample_events
from cache_platform.sandbox.control import CUSTODIAN_ORG, ENV, Sandbox
from cache_platform.sandbox.database import COURSE_TABLES, HIERARCHY_TABLES, Database, user_tables
from cache_platform.sandbox.sample_courses import SampleCourses
from cache_platform.sandbox.sample_users import SampleUsers
from cache_platform.sandbox.servers import HOST
from cache_platform.sandbox.topics import Topics

CHUNK = 5000


def seed(sandbox: Sandbox, users: int, enrolments: int) -> None:
    """Start the sandbox afresh: new source rows and topics, empty caches and no tables."""
    settings = sandbox.settings()
    (sandbox.home / "seeded").unlink(missing_ok=True)
    shutil.rmtree(settings.data_dir, ignore_errors=True)
    with redis.Redis(HOST, sandbox.ports["redis"]) as cache:
        cache.flushall()
    with closing(Database(sandbox.ports["cassandra"])) as database:
        seed_users(database, SampleUsers(users))
        seed_courses(database, SampleCourses(min(enrolments, users)))
    with closing(Topics(sandbox.ports["kafka"], ENV)) as topics:
        topics.recreate()
        topics.send(topics.graph, map(sample_events.content_created, range(200)))
        topics.send(topics.graph, map(sample_events.dialcode_created, range(50)))
    (sandbox.home / "seeded").touch()


def seed_users(database: Database, sample: SampleUsers, keyspace: str = "sunbird") -> None:
    database.recreate(keyspace, user_tables())
    database.insert(keyspace, "system_settings", [{"id": "custodianOrgId", "value": CUSTODIAN_ORG}])
    database.insert(keyspace, "location", sample.locations())
    database.insert(keyspace, "organisation", sample.organisations())
    with counting("users seeded", sample.count) as advance:
        for start in range(0, sample.count, CHUNK):
            made = [sample.user(n) for n in range(start, min(start + CHUNK, sample.count))]
            database.insert(keyspace, "user", (user for user, _ in made))
            database.insert(keyspace, "user_organisation", (row for _, rows in made for row in rows))
            advance(len(made))


def seed_courses(database: Database, sample: SampleCourses) -> None:
    database.recreate("sunbird_courses", COURSE_TABLES)
    database.recreate(f"{ENV}_hierarchy_store", HIERARCHY_TABLES)
    database.insert("sunbird_courses", "course_batch", sample.batches())
    database.insert(f"{ENV}_hierarchy_store", "content_hierarchy", sample.hierarchies())
    with counting("enrolments seeded", sample.count) as advance:
        for start in range(0, sample.count, CHUNK):
            made = [sample.learner(n) for n in range(start, min(start + CHUNK, sample.count))]
            database.insert("sunbird_courses", "user_enrolments", (enrolment for enrolment, _, _ in made))
            database.insert("sunbird_courses", "assessment_aggregator", (row for _, rows, _ in made for row in rows))
            database.insert("sunbird", "user_consent", (row for _, _, rows in made for row in rows))
            advance(len(made))

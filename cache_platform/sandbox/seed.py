"""Fills the sandbox with sample data. It takes a `Sandbox`, never settings, so it can write nowhere else."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TypeVar

import redis

from cache_platform.parallel import ahead
from cache_platform.progress import counting
from cache_platform.sandbox import sample_events
from cache_platform.sandbox.control import CUSTODIAN_ORG, ENV, Sandbox
from cache_platform.sandbox.database import COURSE_TABLES, HIERARCHY_TABLES, Database, user_tables
from cache_platform.sandbox.sample_courses import SampleCourses
from cache_platform.sandbox.sample_users import SampleUsers
from cache_platform.sandbox.servers import HOST
from cache_platform.sandbox.topics import Topics
from cache_platform.stores.redis import chunks

CHUNK = 5000
Made = TypeVar("Made")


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
    for made in _in_chunks("users", sample.user, sample.count):
        database.insert(keyspace, "user", (user for user, _ in made))
        database.insert(keyspace, "user_organisation", (row for _, rows in made for row in rows))


def seed_courses(database: Database, sample: SampleCourses, keyspace: str = "sunbird", env: str = ENV) -> None:
    courses, hierarchies = f"{keyspace}_courses", f"{env}_hierarchy_store"
    database.recreate(courses, COURSE_TABLES)
    database.recreate(hierarchies, HIERARCHY_TABLES)
    database.insert(courses, "course_batch", sample.batches())
    database.insert(hierarchies, "content_hierarchy", sample.hierarchies())
    for made in _in_chunks("enrolments", sample.learner, sample.count):
        database.insert(courses, "user_enrolments", (enrolment for enrolment, _, _ in made))
        database.insert(courses, "assessment_aggregator", (row for _, rows, _ in made for row in rows))
        database.insert(keyspace, "user_consent", (row for _, _, rows in made for row in rows))


def _in_chunks(what: str, make: Callable[[int], Made], count: int) -> Iterator[list[Made]]:
    """The next chunk is made while Cassandra takes this one."""
    with counting(f"{what} seeded", count) as advance:
        for made in ahead(lambda numbers: list(map(make, numbers)), chunks(range(count), CHUNK), threads=1):
            yield made
            advance(len(made))

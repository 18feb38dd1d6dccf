"""Sunbird's Cassandra schemas, release by release, and writing rows into the sandbox's Cassandra."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster
from cassandra.query import UNSET_VALUE, BatchStatement, BatchType, dict_factory

from cache_platform.sandbox.servers import HOST

Row = Mapping[str, Any]

_NEVER_READ = (
    "accesscode avatar channel countrycode createdby currentlogintime dob emailverified flagsvalue gender lastlogintime"
    " location loginid managedby maskedemail maskedphone password phoneverified prevusedemail prevusedphone"
    " profilesummary recoveryemail recoveryphone registryid roles temppassword thumbnail tncacceptedon"
    " tncacceptedversion updatedby username webpages"
)
_USER = (
    "id text PRIMARY KEY, userid text, firstname text, lastname text, email text, phone text, rootorgid text,"
    " createddate text, updateddate text, usertype text, usersubtype text, status int, isdeleted boolean,"
    " framework map<text,frozen<list<text>>>, locationids list<text>, "
) + ", ".join(f"{name} text" for name in _NEVER_READ.split())

# The columns that each release adds to `user` and to `organisation`.
RELEASES = {
    "3.7": ("language list<text>", "orgtype text"),
    "3.8": ("language list<text>, profilelocation text, profileusertype text", "orgtype text, organisationtype int"),
    "3.8-partial": ("language list<text>, profilelocation text, profileusertype text", "orgtype text"),
    "7": ("profilelocation text, profileusertype text, profileusertypes text", "organisationtype int"),
}
_MAPS = "list<frozen<map<text,text>>>"


def user_tables(release: str = "7") -> dict[str, str]:
    user, organisation = RELEASES[release]
    return {
        "user": f"{_USER}, {user}",
        "organisation": f"id text PRIMARY KEY, orgname text, externalid text, {organisation}",
        "user_organisation": "userid text, organisationid text, isdeleted boolean, orgjoindate text,"
        " PRIMARY KEY (userid, organisationid)",
        "location": "id text PRIMARY KEY, name text, code text, type text, parentid text",
        "system_settings": "id text PRIMARY KEY, field text, value text",
        "user_consent": "user_id text, consumer_id text, object_id text, status text, last_updated_on timestamp,"
        " expiry timestamp, PRIMARY KEY (user_id, consumer_id, object_id)",
    }


QUESTION_TYPE = (
    "id text, assess_ts timestamp, max_score double, score double, type text, title text,"
    f" resvalues frozen<{_MAPS}>, params frozen<{_MAPS}>, description text, duration decimal"
)
COURSE_TABLES = {
    "course_batch": "courseid text, batchid text, name text, PRIMARY KEY (courseid, batchid)",
    "user_enrolments": "userid text, courseid text, batchid text, active boolean, enrolleddate text,"
    f" enrolled_date timestamp, completedon timestamp, contentstatus map<text,int>, certificates {_MAPS},"
    f" issued_certificates {_MAPS}, PRIMARY KEY (userid, courseid, batchid)",
    "assessment_aggregator": "user_id text, course_id text, batch_id text, content_id text, attempt_id text,"
    " total_score double, total_max_score double, grand_total text, last_attempted_on timestamp,"
    " question list<frozen<question>>, PRIMARY KEY ((user_id, course_id), batch_id, content_id, attempt_id)",
}
HIERARCHY_TABLES = {"content_hierarchy": "identifier text PRIMARY KEY, hierarchy text"}


class Database:
    """A session on a loopback port. It takes no host, so it cannot be pointed at a real cluster."""

    def __init__(self, port: int) -> None:
        superuser = PlainTextAuthProvider("cassandra", "cassandra")  # asked for only in the secured sandbox
        self.session = Cluster(
            [HOST], port=port, protocol_version=4, schema_metadata_enabled=False, auth_provider=superuser
        ).connect()
        self.session.row_factory = dict_factory
        self.session.default_timeout = 120

    def close(self) -> None:
        self.session.cluster.shutdown()

    def recreate(self, keyspace: str, tables: Mapping[str, str]) -> None:
        execute = self.session.execute
        execute(f"DROP KEYSPACE IF EXISTS {keyspace}")
        execute(f"CREATE KEYSPACE {keyspace} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}")
        if any("<question>" in columns for columns in tables.values()):
            execute(f"CREATE TYPE {keyspace}.question ({QUESTION_TYPE})")
        for name, columns in tables.items():
            execute(f"CREATE TABLE {keyspace}.{name} ({columns})")

    def insert(self, keyspace: str, table: str, rows: Iterable[Row]) -> None:
        """Write rows, leaving out the columns that this release's table lacks."""
        known = self.session.execute(f"SELECT * FROM {keyspace}.{table} LIMIT 1").column_names
        rows, in_flight = iter(rows), deque[Any]()
        while chunk := list(islice(rows, 5000)):
            given = set().union(*chunk)
            columns = [column for column in known if column in given]
            statement = self.session.prepare(
                f"INSERT INTO {keyspace}.{table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
            )
            for start in range(0, len(chunk), 50):
                batch = BatchStatement(BatchType.UNLOGGED)
                for row in chunk[start : start + 50]:
                    batch.add(statement, [row.get(column, UNSET_VALUE) for column in columns])
                in_flight.append(self.session.execute_async(batch))
                if len(in_flight) > 8:
                    in_flight.popleft().result()
        for future in in_flight:
            future.result()

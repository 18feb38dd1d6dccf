"""Batches, and what a report needs to know of their courses."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from cache_platform.content.entry import parsed
from cache_platform.content.tables import EntryTables
from cache_platform.stores.cassandra import Schema, TableReader
from cache_platform.stores.connections import Connections
from cache_platform.stores.redis import chunks

Node = dict[str, Any]
_COLLECTION = "application/vnd.ekstep.content-collection"


class Course(NamedTuple):
    name: str | None
    channel: str | None
    asks_consent: bool
    has_hierarchy: bool
    leaves: frozenset[str]
    assessments: frozenset[str]
    titles: dict[str, str | None]


class Batch(NamedTuple):
    id: str
    name: str | None
    course_id: str
    course: Course


def course_table(connections: Connections, name: str, wanted: Schema, *required: str) -> TableReader:
    return connections.cassandra.table(
        connections.settings.courses_keyspace, "courses_keyspace", name, wanted, required
    )


def read_batches(connections: Connections) -> list[Batch]:
    columns = dict.fromkeys(("batchid", "name", "courseid"), pl.String)
    rows = pl.concat(course_table(connections, "course_batch", columns, "courseid", "batchid").scan())
    courses = _courses(connections, rows["courseid"].unique().to_list())
    return [Batch(batch, name, course, courses[course]) for batch, name, course in rows.sort("batchid").iter_rows()]


def hierarchy_table(connections: Connections) -> TableReader:
    columns = dict.fromkeys(("identifier", "hierarchy"), pl.String)
    keyspace = f"{connections.settings.need('env')}_hierarchy_store"
    return connections.cassandra.table(keyspace, "env", "content_hierarchy", columns, list(columns))


def _courses(connections: Connections, ids: Sequence[str]) -> dict[str, Course]:
    hierarchies = hierarchy_table(connections)
    content = dict(EntryTables(connections.root, "content").rows_by_id(ids).select("id", "document").iter_rows())
    courses: dict[str, Course] = {}
    for some in chunks(ids, 100):  # a hierarchy can run to megabytes
        trees = dict(hierarchies.get(some).iter_rows())
        courses |= {course: course_of(parsed(trees.get(course)), parsed(content.get(course)) or {}) for course in some}
    return courses


def course_of(root: Node | None, content: Node) -> Course:
    name, channel, consent = (
        _text(content, key) or _text(root or {}, key) for key in ("name", "channel", "userConsent")
    )
    nodes = [node for node in _below(root or {}, into_question_sets=True) if _text(node, "identifier")]
    leaves = (node for node in _below(root or {}, into_question_sets=False) if _is_leaf(node))
    return Course(
        name,
        channel,
        asks_consent=(consent or "").lower() == "yes",
        has_hierarchy=bool(root),
        leaves=frozenset(filter(None, (_text(node, "identifier") for node in leaves))),
        assessments=frozenset(node["identifier"] for node in nodes if _is_assessment(node)),
        titles={node["identifier"]: _text(node, "name") for node in nodes},
    )


def _below(node: Node, into_question_sets: bool) -> Iterator[Node]:
    children = node.get("children")
    for child in children if isinstance(children, list) else ():
        if isinstance(child, dict):
            yield child
            if into_question_sets or not _is_played_whole(child):
                yield from _below(child, into_question_sets)


def _is_assessment(node: Node) -> bool:
    practice = node.get("objectType") == "QuestionSet" and node.get("primaryCategory") == "Practice Question Set"
    return practice or node.get("contentType") == "SelfAssess"


def _is_played_whole(node: Node) -> bool:
    """A learner's progress is kept for the question set, and not for each question below it."""
    return node.get("objectType") == "QuestionSet" or node.get("contentType") == "SelfAssess"


def _is_leaf(node: Node) -> bool:
    is_unit = node.get("children") or node.get("mimeType") == _COLLECTION or node.get("contentType") == "CourseUnit"
    return _is_played_whole(node) or not is_unit


def _text(node: Node, key: str) -> str | None:
    return value if isinstance(value := node.get(key), str) and value else None

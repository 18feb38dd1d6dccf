"""Sample Kafka messages, as Sunbird's services write them."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

Event = dict[str, Any]


def audit_event(
    object_id: str,
    *,
    kind: str = "User",
    state: str = "Update",
    producer: str = "learner-service",
    cdata: Iterable[tuple[str, str]] = (),
    ets: int | None = None,
    change: str | None = None,
) -> Event:
    ets = ets or time.time_ns() // 10**6
    return {
        "eid": "AUDIT",
        "ets": ets,
        "ver": "3.0",
        "mid": f"LP.{ets}.{object_id}",
        "actor": {"id": object_id, "type": "User"},
        "context": {
            "channel": "0126000000000000000",
            "pdata": {"id": "sandbox.sunbird.learning.service", "pid": producer, "ver": "7.0.0"},
            "env": "User",
            "cdata": [{"type": name, "id": value} for name, value in cdata],
        },
        "object": {"id": object_id, "type": kind},
        "edata": {"state": state, "type": change, "props": ["firstName", "profileLocation"]},
    }


def graph_event(
    node: str,
    properties: Mapping[str, Any] | None = None,
    *,
    kind: str = "Content",
    operation: str = "UPDATE",
    ets: int | None = None,
) -> Event:
    return {
        "ets": ets or time.time_ns() // 10**6,
        "nodeUniqueId": node,
        "objectType": kind,
        "nodeType": "DATA_NODE",
        "operationType": operation,
        "graphId": "domain",
        "transactionData": {"properties": {key: {"ov": None, "nv": new} for key, new in (properties or {}).items()}},
    }


def content_id(number: int) -> str:
    return f"do_11{number:020}"


def content_created(number: int, ets: int | None = None) -> Event:
    """A creation with 30 properties."""
    properties = {
        "name": f"Lesson {number}",
        "description": "A short lesson with a video and a worksheet.",
        "status": "Draft",
        "contentType": "Resource",
        "primaryCategory": "Learning Resource",
        "mimeType": "video/mp4",
        "mediaType": "content",
        "channel": "0127000000000000000",
        "framework": "state_k-12_0",
        "board": "State Board 0",
        "medium": "Hindi",
        "subject": ["Science"],
        "gradeLevel": [f"Class {number % 12 + 1}"],
        "language": ["Hindi"],
        "keywords": '["plants","light"]',
        "createdFor": ["0127000000000000000"],
        "audience": ["Student"],
        "createdOn": f"2024-02-12T01:16:{number % 60:02}.{number % 1000:03}+0530",
        "lastUpdatedOn": f"2024-02-12T01:16:{number % 60:02}.{number % 1000:03}+0530",
        "lastStatusChangedOn": f"2024-02-12T01:16:{number % 60:02}.{number % 1000:03}+0530",
        "versionKey": str(1707680767750 + number),
        "pkgVersion": 1,
        "compatibilityLevel": 4,
        "size": 1048576.0,
        "visibility": "Default",
        "license": "CC BY 4.0",
        "os": ["All"],
        "idealScreenSize": "normal",
        "contentEncoding": "identity",
        "code": f"lesson-{number}",
    }
    return graph_event(content_id(number), properties, operation="CREATE", ets=ets)


def content_updated(number: int, version: int, ets: int | None = None) -> Event:
    """An update of 4 properties."""
    changed = f"2024-03-01T10:{version // 60 % 60:02}:{version % 60:02}.{number % 1000:03}+0000"
    properties = {"status": "Live", "pkgVersion": version, "versionKey": str(version), "lastUpdatedOn": changed}
    return graph_event(content_id(number), properties, ets=ets)


def dialcode_created(number: int) -> Event:
    properties = {"channel": "0127000000000000000", "status": "Live", "generated_on": "2024-02-12T01:16:07.750"}
    return graph_event(f"Q{number:05X}", properties | {"batchcode": "batch-1"}, kind="DialCode", operation="CREATE")

"""The User Read API's answer for a user in the sandbox's Cassandra, with the real API's gaps.

It shares no code with the product's rules, so a test that the two sources agree means something.
"""

import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from cache_platform.sandbox.database import Database

Json = dict[str, Any]


class UserRows:
    def __init__(self, cassandra_port: int) -> None:
        self._port = cassandra_port
        self._waiting: dict[tuple[str, str], dict[str, asyncio.Future[list[Json]]]] = {}

    @cached_property
    def _session(self) -> Any:
        return Database(self._port).session

    async def answer(self, keyspace: str, user_id: str, with_school: bool) -> Json | None:
        users, memberships = await asyncio.gather(
            self._rows(f"{keyspace}.user", "id", user_id),
            self._rows(f"{keyspace}.user_organisation", "userid", user_id),
        )
        if not users:
            return None
        user, memberships = users[0], [row for row in memberships if not row["isdeleted"]]
        org_ids = [user["rootorgid"], *(row["organisationid"] for row in memberships)]
        found = await asyncio.gather(
            self._all(f"{keyspace}.location", _location_ids(user)), self._all(f"{keyspace}.organisation", org_ids)
        )
        places, orgs = found[0], {org["id"]: org for org in found[1]}
        joined = sorted(memberships, key=lambda row: (_date(row["orgjoindate"]), row["organisationid"]))
        schools = [org for row in joined if _is_school(org := orgs.get(row["organisationid"], {}))]
        if schools and with_school and len(places) >= 3:  # the real API looks for a school only below a block
            school = schools[-1]
            places.insert(
                0, {"id": school["id"], "name": school["orgname"], "type": "school", "code": school["externalid"]}
            )
        plain = {"type": user["usertype"], "subType": user["usersubtype"]}
        one_type = _parsed(user.get("profileusertype"), dict)
        return {
            "id": user_id,
            "firstName": user["firstname"],
            "lastName": user["lastname"],
            "rootOrgId": user["rootorgid"],
            "status": user["status"],
            "isDeleted": user["isdeleted"],
            "email": "le*****@example.org",
            "phone": "******0000",
            "encEmail": user["email"],
            "encPhone": user["phone"],
            "language": None if "profilelocation" in user else user["language"] or [],
            "framework": dict(user["framework"] or {}),
            "profileUserTypes": _parsed(user.get("profileusertypes"), list),
            "profileUserType": plain if one_type is None else one_type,
            "rootOrg": {"orgName": root["orgname"]} if (root := orgs.get(user["rootorgid"])) else None,
            "organisations": [{"organisationId": row["organisationid"]} for row in memberships],
            "userLocations": places,
        }

    async def _all(self, table: str, ids: list[str]) -> list[Json]:
        return [
            row for rows in await asyncio.gather(*(self._rows(table, "id", key) for key in ids if key)) for row in rows
        ]

    def _rows(self, table: str, column: str, key: str) -> "asyncio.Future[list[Json]]":
        """Calls that arrive together share one query, so that the stand-in is not what a benchmark measures."""
        loop = asyncio.get_running_loop()
        if (table, column) not in self._waiting:
            self._waiting[table, column] = {}
            loop.call_later(0.01, lambda: loop.create_task(self._query(table, column)))
        return self._waiting[table, column].setdefault(key, loop.create_future())

    async def _query(self, table: str, column: str) -> None:
        waiting = self._waiting.pop((table, column))
        query = f"SELECT * FROM {table} WHERE {column} IN ({', '.join(['%s'] * len(waiting))})"
        found: dict[str, list[Json]] = {key: [] for key in waiting}
        try:
            for row in await asyncio.to_thread(
                list, await asyncio.to_thread(self._session.execute, query, list(waiting))
            ):
                found[row[column]].append(row)
        except Exception as error:  # each caller then gets a 500, as from the real API
            for future in waiting.values():
                future.set_exception(error)
        else:
            for key, future in waiting.items():
                future.set_result(found[key])


def _parsed(text: str | None, kind: type) -> Any:
    with suppress(ValueError):
        return value if isinstance(value := json.loads(text or ""), kind) else None
    return None


def _location_ids(user: Json) -> list[str]:
    listed = _parsed(user.get("profilelocation"), list)
    return list(user["locationids"] or []) if listed is None else [entry.get("id") for entry in listed]


def _is_school(org: Json) -> bool:
    return org.get("organisationtype") == 2 or (org.get("orgtype") or "").lower() == "school"


def _date(text: str | None) -> datetime:
    with suppress(ValueError):
        return datetime.strptime(text or "", "%Y-%m-%d %H:%M:%S:%f%z")
    return datetime.min.replace(tzinfo=UTC)

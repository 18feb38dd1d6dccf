"""The User Read API's answers are put in Cassandra's shape, and go through the same rules."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from cache_platform.frames import conformed
from cache_platform.stores.ring import tokens
from cache_platform.users import rules
from cache_platform.users.fields import COPIED, DELETED, USER

Json = dict[str, Any]
_JSON_KEYS = {
    "profileusertypes": "profileUserTypes",
    "profileusertype": "profileUserType",
    "framework": "framework",
    "language": "language",
}
# What the API may be unable to tell, and the columns that then keep their stored value.
_GAPS = {
    "email": ["email"],
    "phone": ["phone"],
    "language": ["language"],
    "school": ["schoolid", "schoolname", "schooludisecode"],
}
HELD = ["rootorgid", *chain(*_GAPS.values())]  # the stored values that may be needed


def users_from(answers: dict[str, Json], held: pl.DataFrame, custodian: str) -> pl.DataFrame:
    users = pl.concat(rules.users_from(rows.raw(), custodian) for rows in _grouped(answers))
    return _with_gaps_filled(users, answers, held)


@dataclass
class _Rows:
    """Of users whose answers agree on each location and organisation, since the rules join those by id."""

    users: list[Json] = field(default_factory=list)
    memberships: list[Json] = field(default_factory=list)
    locations: dict[str, Json] = field(default_factory=dict)
    orgnames: dict[str | None, str | None] = field(default_factory=dict)

    def agrees(self, places: list[Json], root: str | None, name: str | None) -> bool:
        return self.orgnames.get(root, name) == name and all(self.locations.get(p["id"], p) == p for p in places)

    def raw(self) -> rules.Raw:
        return rules.Raw(
            pl.DataFrame(self.users, rules.RAW_USER),
            pl.DataFrame(self.memberships, rules.MEMBERSHIP),
            pl.DataFrame(list(self.locations.values()), rules.LOCATION),
            pl.DataFrame([{"id": org, "orgname": name} for org, name in self.orgnames.items()], rules.ORGANISATION),
        )


def _grouped(answers: dict[str, Json]) -> list[_Rows]:
    """Nearly always one group. More keep one user's answer from changing another's values."""
    groups = [_Rows()]
    for user, answer in answers.items():
        places = [_location(entry) for entry in _objects(answer.get("userLocations"))]
        row = {name: _scalar(answer.get(copied.api_key or ""), copied.dtype) for name, copied in COPIED.items()}
        row |= {name: _json(answer.get(key)) for name, key in _JSON_KEYS.items()}
        orgname = _scalar(root.get("orgName")) if isinstance(root := answer.get("rootOrg"), dict) else None
        if not (rows := next((group for group in groups if group.agrees(places, row["rootorgid"], orgname)), None)):
            groups.append(rows := _Rows())
        rows.users.append(row | {"id": user, "locationids": _json([place["id"] for place in places])})
        rows.memberships += [{"userid": user, "organisationid": org} for org in _memberships(answer)]
        rows.locations |= {place["id"]: place for place in places}
        rows.orgnames[row["rootorgid"]] = orgname
    return groups


def _location(entry: Json) -> Json:
    place = {key: _scalar(entry.get(key)) for key in rules.LOCATION}
    place["code"] = place["code"] or _scalar(entry.get("externalid"))
    return place | {"id": place["id"] or f"{place['type']}/{place['name']}/{place['code']}"}


def _memberships(answer: Json) -> list[str]:
    entries = _objects(answer.get("organisations"))
    return [org for e in entries if e.get("isDeleted") is not True and (org := _scalar(e.get("organisationId")))]


def _gaps(answer: Json) -> tuple[bool, ...]:
    kinds = [str(entry.get("type")).lower() for entry in _objects(answer.get("userLocations"))]
    elsewhere = any(org != answer.get("rootOrgId") for org in _memberships(answer))
    school = "school" not in kinds and len(kinds) < 3 and elsewhere
    return "encEmail" not in answer, "encPhone" not in answer, answer.get("language") is None, school


def _with_gaps_filled(users: pl.DataFrame, answers: dict[str, Json], held: pl.DataFrame) -> pl.DataFrame:
    each = [_gaps(answers[user]) for user in users["userid"].to_list()]
    gaps = pl.DataFrame(each, {f"gap.{name}": pl.Boolean for name in _GAPS}, orient="row")
    both = users.hstack(gaps).join(held, on="userid", how="left", suffix=".held")
    return both.with_columns(
        pl.when(f"gap.{gap}").then(f"{column}.held").otherwise(column).alias(column)
        for gap, columns in _GAPS.items()
        for column in columns
    ).select(USER.names())


def as_deleted(ids: list[str], held: pl.DataFrame) -> pl.DataFrame:
    users = pl.DataFrame({"userid": ids}, {"userid": pl.String}).join(
        held.select("userid", "rootorgid"), "userid", "left"
    )
    return conformed(users.with_columns(tokens(users["userid"]), status=DELETED), USER)


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _scalar(value: object, dtype: Any = pl.String) -> Any:
    """A value of the wrong type costs that field alone."""
    if not isinstance(value, str | int | float):
        return None
    if dtype == pl.String:
        return str(value)
    number = str(value).removesuffix(".0")
    return int(number) if number.isdecimal() and len(number) < 10 else None


def _json(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()

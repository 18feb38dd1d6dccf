"""The one transform: raw rows in, users out. A rebuild, an event, a check and a repair all come through here."""

from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from cache_platform.frames import conformed
from cache_platform.stores.ring import tokens
from cache_platform.sunbird_time import parsed_date
from cache_platform.users.fields import COPIED, DELETED, KEPT_WHEN_DELETED, SELF_SIGNED_IN, USER, VALIDATED
from cache_platform.users.json_columns import PARSERS, SEPARATOR, parsed

LEVELS = ("state", "district", "block", "cluster")
SCHOOL_TYPE = 2

RAW_USER = pl.Schema(
    {"id": pl.String}
    | {name: field.dtype for name, field in COPIED.items()}
    | dict.fromkeys(("usertype", "usersubtype", *(c for c in PARSERS if c != "plainusertype")), pl.String)
)
MEMBERSHIP = pl.Schema(
    {"userid": pl.String, "organisationid": pl.String, "isdeleted": pl.Boolean, "orgjoindate": pl.String}
)
LOCATION = pl.Schema(dict.fromkeys(("id", "name", "code", "type"), pl.String))
ORGANISATION = pl.Schema(
    dict.fromkeys(("id", "orgname", "externalid", "orgtype"), pl.String) | {"organisationtype": pl.Int32}
)


class Raw(NamedTuple):
    """Rows in Cassandra's shape, with collections as JSON text. The API's answers are put in this shape too."""

    users: pl.DataFrame
    memberships: pl.DataFrame
    locations: pl.DataFrame
    organisations: pl.DataFrame


is_school = (pl.col("organisationtype") == SCHOOL_TYPE) | (pl.col("orgtype").str.to_lowercase() == "school")
is_deleted = pl.col("status").eq_missing(DELETED)
location_type = pl.col("type").str.to_lowercase()
_blank_is_null = pl.when(cs.string() != "").then(cs.string())
_plain_user_type = pl.when(pl.col("profileusertypes.list", "profileusertype.list").pipe(pl.coalesce).is_null()).then(
    pl.struct(type="usertype", subType="usersubtype").struct.json_encode()
)


def _user_types(part: str) -> pl.Expr:
    return pl.coalesce(f"{column}.{part}" for column in ("profileusertypes", "profileusertype", "plainusertype"))


def _school(from_membership: str, from_location: str) -> pl.Expr:
    return pl.when(pl.col("school.id").is_not_null()).then(from_membership).otherwise(from_location)


def _derived(custodian: str) -> dict[str, pl.Expr]:
    return {
        "userid": pl.col("id"),
        "username": pl.concat_str("firstname", "lastname", separator=" ", ignore_nulls=True),
        "schoolid": _school("school.id", "place.school_id"),
        "schoolname": _school("school.name", "place.school_name"),
        "schooludisecode": _school("school.code", "place.school_code"),
        "usertype": _user_types("type"),
        "usersubtype": _user_types("subtype"),
        "profileusertypes": _user_types("list"),
        "board": pl.col("framework.board"),
        "framework_board": pl.col("framework.boards"),
        "framework_other": pl.col("framework.other"),
        **dict.fromkeys(("framework", "framework_id"), pl.col("framework.id")),
        **dict.fromkeys(("medium", "framework_medium"), pl.col("framework.mediums")),
        **dict.fromkeys(("subject", "framework_subject"), pl.col("framework.subjects")),
        **dict.fromkeys(("grade", "framework_gradeLevel"), pl.col("framework.grades")),
        "language": pl.col("language.list"),
        "usersignintype": pl.when(rootorgid=custodian).then(pl.lit(SELF_SIGNED_IN)).otherwise(pl.lit(VALIDATED)),
        "malformed": pl.concat_str(cs.ends_with(".malformed"), separator=",", ignore_nulls=True),
    }


def users_from(raw: Raw, custodian: str) -> pl.DataFrame:
    """One `USER` row for each raw user, in the same order. The ticket and the app's fields are left to the caller."""
    users = raw.users.with_columns(_blank_is_null)
    users = pl.concat([users, *(parsed(users, c) for c in PARSERS if c in users)], how="horizontal")
    users = users.hstack(parsed(users.select(plainusertype=_plain_user_type), "plainusertype"))
    users = users.with_columns(place_ids=pl.coalesce("profilelocation.ids", "locationids.ids")).drop("locationids")
    users = users.with_row_index("user")  # joins on a number cost a fraction of those on an id
    members = users.select("user", "rootorgid", userid="id")
    active = raw.memberships.join(members, on="userid").filter(pl.col("isdeleted").ne_missing(True)).lazy()
    organisations = raw.organisations.lazy()
    joined = users.lazy()
    for other, key in (
        (_places(users.lazy(), raw.locations.lazy()), "place_ids"),
        (_root_organisations(users.lazy(), organisations), "rootorgid"),
        (_schools(active, organisations), "user"),
        (_other_memberships(active), "user"),
    ):
        joined = joined.join(other, on=key, how="left", maintain_order="left")
    made = joined.with_columns(**_derived(custodian)).select(cs.by_name(USER.names(), require_all=False))
    return scrubbed(conformed(made.with_columns(_blank_is_null).collect().with_columns(tokens(users["id"])), USER))


def scrubbed(users: pl.DataFrame) -> pl.DataFrame:
    """Deleted users keep their id, root organisation and status, and nothing else."""
    erased = pl.col(name for name in USER if name not in KEPT_WHEN_DELETED)
    return users.with_columns(pl.when(~is_deleted).then(erased))


def with_app_values(users: pl.LazyFrame, values: pl.LazyFrame) -> pl.LazyFrame:
    """The app's login type, and its sign-in type where no root organisation decides that."""
    for field, name in (("userlogintype", "login"), ("usersignintype", "signup")):
        said = values.filter(field=field).select("userid", pl.col("value").alias(name))
        users = users.join(said, on="userid", how="left", maintain_order="left")
    signed_up = pl.when(pl.col("rootorgid").is_null()).then("signup")
    return users.with_columns(
        userlogintype=pl.when(~is_deleted).then("login"),
        usersignintype=pl.when(~is_deleted).then(pl.coalesce(signed_up, "usersignintype")),
    ).drop("login", "signup")


def _places(users: pl.LazyFrame, locations: pl.LazyFrame) -> pl.LazyFrame:
    """For each distinct list of location ids, the first location of each type."""
    lists = users.select(pl.col("place_ids").unique()).filter(pl.col("place_ids") != "").with_row_index("list")
    lists = lists.with_columns(locationids=pl.col("place_ids").str.split(SEPARATOR))
    listed = lists.select("list", id="locationids").explode("id")
    found = listed.join(locations.with_columns(location_type), on="id", maintain_order="left")
    first = {kind: pl.col("name").filter(type=kind).first() for kind in LEVELS}
    first |= {f"place.school_{part}": pl.col(part).filter(type="school").first() for part in ("id", "name", "code")}
    named = lists.join(found.group_by("list").agg(**first, found=pl.len()), on="list", how="left")
    return named.with_columns(unresolved=pl.col("found").fill_null(0) < pl.col("locationids").list.len())


def _root_organisations(users: pl.LazyFrame, organisations: pl.LazyFrame) -> pl.LazyFrame:
    roots = users.select(pl.col("rootorgid").unique())
    return roots.join(organisations.select("orgname", rootorgid="id"), on="rootorgid")


def _schools(active: pl.LazyFrame, organisations: pl.LazyFrame) -> pl.LazyFrame:
    """Each user's school: the one joined last, then the highest id."""
    schools = active.join(organisations, left_on="organisationid", right_on="id").filter(is_school)
    has_choice = pl.col("user").is_duplicated()  # few have, and only they need sorting
    order = parsed_date(pl.col("orgjoindate")), "organisationid"
    latest = schools.filter(has_choice).sort(order, descending=True, nulls_last=True).unique("user", keep="first")
    names = {"organisationid": "school.id", "orgname": "school.name", "externalid": "school.code"}
    return pl.concat([schools.filter(~has_choice), latest]).select("user", *names).rename(names)


def _other_memberships(active: pl.LazyFrame) -> pl.LazyFrame:
    others = active.filter(pl.col("organisationid").ne_missing(pl.col("rootorgid")))
    return others.sort("user", "organisationid").group_by("user").agg(organisationids="organisationid")

"""The rebuild: from Cassandra or the User Read API to the user table."""

import time
from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from cache_platform.defs import metadata, sources
from cache_platform.defs.resources import Connected
from cache_platform.errors import PlatformError
from cache_platform.users import guard, rebuild, rules
from cache_platform.users.fields import FIELDS
from cache_platform.users.store import UserStore

FEW = 0.01  # of all users
CHECKS = {
    "has_every_source_user_once": "The scan covered the whole source, and each user that it gave has one row.",
    "is_safe_to_publish": "The table is not empty or much smaller than the last, and few cached users lose a value.",
    "few_users_have_malformed_json": f"At most {FEW:.0%} of users lost a column to malformed JSON.",
    "few_users_have_unresolved_locations": f"At most {FEW:.0%} of users name a location that does not exist.",
}
_LOOKUP_DOCS = {
    "id": "The id that users refer to.",
    "name": "The name that is cached.",
    "code": "Its code. For a school, the UDISE code.",
    "type": "state, district, block, cluster or school.",
    "orgname": "The name that is cached.",
    "externalid": "For a school, the UDISE code.",
    "orgtype": "`school` for a school, before release 3.8.",
    "organisationtype": "2 for a school, 5 for a board.",
}


def _lookup_asset(name: rebuild.Lookup, source: dg.AssetSpec, schema: Any) -> dg.AssetsDefinition:
    @dg.asset(
        name=name,
        deps=[source],
        group_name="users",
        kinds={"polars", "deltalake"},
        description=f"{source.description} A copy, to look names up in.",
        metadata=metadata.columns({column: (dtype, _LOOKUP_DOCS[column]) for column, dtype in schema.items()}),
    )
    def lookup(connections: Connected) -> dg.MaterializeResult[None]:
        began = time.time()
        rows = rebuild.copy_lookup(UserStore(connections), name)
        unused = {"note": "Not used: the User Read API gives these with each user."}
        return dg.MaterializeResult(metadata=unused if rows is None else metadata.rate(rows, began))

    return lookup


locations = _lookup_asset("locations", sources.location, rules.LOCATION)
organisations = _lookup_asset("organisations", sources.organisation, rules.ORGANISATION)


_UPSTREAM = {
    "locations": locations.key,
    "organisations": organisations.key,
    "users": sources.user.key,
    "memberships": sources.user_organisation.key,
    "api": sources.user_api.key,
}


class Confirmation(dg.Config):
    confirm: bool = Field(False, description="Go on even if this shrinks the table or takes values from many users.")


@dg.op(
    ins={name: dg.In(dg.Nothing) for name in _UPSTREAM},
    out=dg.DynamicOut(),
)
def plan(connections: Connected) -> Iterator[dg.DynamicOutput[rebuild.Shard]]:
    """Take the rebuild's lease and ticket, and cut the token ring into shards."""
    for number, shard in enumerate(rebuild.plan(UserStore(connections))):
        yield dg.DynamicOutput(shard, mapping_key=str(number))


@dg.op
def read_shard(connections: Connected, shard: rebuild.Shard) -> rebuild.Staged:
    """Turn one span of the source into files that nobody sees yet."""
    return rebuild.stage(UserStore(connections), shard)


# A failed blocking check would not stop its own asset from being published, so the checks run inside this step.
@dg.op(
    out={
        name: dg.Out(dg.Nothing if name == "result" else Any, is_required=False)
        for name in ("result", *(f"user_metadata_{check}" for check in CHECKS))
    }
)
def publish(config: Confirmation, connections: Connected, shards: list[rebuild.Staged]) -> Iterator[Any]:
    """Judge the shards' files, then commit them all at once or none."""
    store, staged = UserStore(connections), rebuild.combined(shards)
    rebuild.require_unpublished(store.tables(), staged)
    incomplete, objection = rebuild.incompleteness(store, staged), rebuild.objection(store, staged)
    unsafe = None if config.confirm else objection
    users = staged.counts["source_rows"]
    yield _verdict("has_every_source_user_once", incomplete, source_users=users)
    yield _verdict("is_safe_to_publish", unsafe, sampled=staged.sampled, losing_a_value=len(staged.losses))
    examples = metadata.table(["userid", "column"], [*staged.malformed])
    yield _few("few_users_have_malformed_json", staged.counts["malformed"], users, examples=examples)
    yield _few("few_users_have_unresolved_locations", staged.counts["unresolved"], users)
    if incomplete or unsafe:
        rebuild.discard(store, staged)
        raise PlatformError(f"Nothing was published. {incomplete or f'{unsafe} {guard.CONFIRM}'}")
    rebuild.publish(store, staged)
    counts = {name: staged.counts[name] for name in ("deleted", "removed", "malformed", "unresolved", "unread")}
    yield dg.Output(None, metadata=metadata.rate(users, staged.shard.began) | counts)


def _verdict(name: str, fault: str | None, **facts: Any) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(check_name=name, passed=not fault, description=fault, metadata=facts)


def _few(name: str, count: int, users: int, **facts: Any) -> dg.AssetCheckResult:
    share = count / max(users, 1)
    return dg.AssetCheckResult(
        check_name=name,
        passed=share <= FEW,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{count:,} of {users:,} users.",
        metadata={"users": count, "share": share} | facts,
    )


@dg.graph_asset(
    description="One row for each user, with the names of their organisation, school and locations joined in.",
    ins={name: dg.AssetIn(key, dagster_type=dg.Nothing) for name, key in _UPSTREAM.items()},
    group_name="users",
    kinds={"polars", "deltalake"},
    metadata=metadata.columns({name: (field.dtype, field.doc) for name, field in FIELDS.items()}),
    check_specs=[dg.AssetCheckSpec(name, asset="user_metadata", description=text) for name, text in CHECKS.items()],
)
def user_metadata(**upstream: Any) -> Any:
    return publish(plan(**upstream).map(read_shard).collect())._asdict()


class Users(Confirmation):
    ids: list[str] = Field([], description="The users to read again.")
    ids_file: str | None = Field(None, description="A file of more ids, on the machine that runs this.")


@dg.op
def refresh_listed_users(config: Users, connections: Connected) -> dg.Output[dict[str, int]]:
    counts = dict(rebuild.just_these(UserStore(connections), config.ids, config.ids_file, config.confirm))
    return dg.Output(counts, metadata=counts)


@dg.job(description="Read just the listed users again, into the table and the cache.")
def refresh_users() -> None:
    refresh_listed_users()

"""The checks that compare every field, and the job that mends what they find."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import dagster as dg
from pydantic import Field

from cache_platform.defs import metadata
from cache_platform.defs.caches import EMPTY, LEFT_OUT, unknown
from cache_platform.defs.resources import Connected
from cache_platform.defs.users import Confirmation
from cache_platform.drift import Difference, Findings
from cache_platform.errors import PlatformError
from cache_platform.operations import caches

FULL, SAMPLED = "has_no_drift", "sample_has_no_drift"
_UNREADABLE = " Repair leaves a key of the wrong type that no table has: `load` it from an export, or delete it."


def _drift_check(name: str, sampled: bool) -> dg.AssetChecksDefinition:
    which = "A random thousand entries are" if sampled else "Every entry is"
    against = (
        "the same in the source, the table and the cache" if name == "users" else "as the table has it, and well typed"
    )

    @dg.asset_check(
        asset=f"{caches.CACHES[name]}_cache", name=SAMPLED if sampled else FULL, description=f"{which} {against}."
    )
    def check(connections: Connected) -> dg.AssetCheckResult:
        if name not in caches.chosen_caches(connections.settings):
            return unknown(SAMPLED if sampled else FULL, LEFT_OUT)
        findings = caches.check(caches.store_of(connections, name), sampled)
        with closing(findings.ids):
            return verdict(name, findings, sampled)

    return check


def verdict(name: str, findings: Findings, sampled: bool = False, advice: str = "") -> dg.AssetCheckResult:
    is_unknown = findings.table_is_empty and name != "users"  # users have a source to compare the cache with
    said = f"{findings.drifted:,} of {findings.compared:,} entries differ."
    if findings.table_is_empty:
        said += (
            f" {EMPTY}" if is_unknown else " There is no table yet, so the cache was compared with the source alone."
        )
    facts: dict[str, Any] = {
        "compared": findings.compared,
        "drifted": findings.drifted,
        "by_class": metadata.table(
            ["where", "class", "field", "entries"], [(*d, n) for d, n in findings.by_class.most_common(50)]
        ),
        "examples": " ".join(findings.examples),
    }
    return dg.AssetCheckResult(
        asset_key=f"{caches.CACHES[name]}_cache",
        check_name=SAMPLED if sampled else FULL,
        passed=not findings.drifted and not is_unknown,
        severity=dg.AssetCheckSeverity.ERROR if findings.drifted else dg.AssetCheckSeverity.WARN,
        description=said + advice,
        metadata=facts
        | ({} if is_unknown else {"completeness": findings.completeness})
        | ({"file": dg.MetadataValue.path(str(findings.file))} if findings.file else {}),
    )


full_checks = [_drift_check(name, sampled=False) for name in caches.CACHES]
sampled_checks = [_drift_check(name, sampled=True) for name in caches.CACHES]


class Repair(Confirmation):
    caches: list[str] = Field([], description="Any of users, content and dialcodes. By default all that have a Redis.")


@dg.op
def repair_what_differs(config: Repair, connections: Connected) -> Iterator[Any]:
    """Check, rewrite the entries that differ, and check again."""
    done = {}
    for name in config.caches or caches.chosen_caches(connections.settings):
        if name not in caches.CACHES:
            raise PlatformError(f"There is no cache named {name}. Choose from {', '.join(caches.CACHES)}.")
        store = caches.store_of(connections, name)
        findings = caches.check(store)
        if findings.drifted:
            done[name] = dict(caches.repair(store, findings, config.confirm))
            findings = caches.check(store)
        unreadable = Difference("cache", "wrong_type") in findings.by_class
        yield metadata.evaluation(verdict(name, findings, advice=_UNREADABLE if unreadable else ""))
    yield dg.Output(None, metadata=done)


@dg.job(description="Rewrite just the entries that differ. Removing many users needs `confirm`.")
def repair_caches() -> None:
    repair_what_differs()

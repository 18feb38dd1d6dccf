"""The three caches. Each is a projection of its table, so materialising one is also how it is restored."""

import time
from collections.abc import Iterator
from typing import Any

import dagster as dg

from cache_platform.defs import metadata
from cache_platform.defs.resources import Connected
from cache_platform.operations.caches import CACHES, chosen_caches, store_of
from cache_platform.settings import load_settings
from cache_platform.users.fields import CACHED

COMPLETE = "has_every_table_entry"
UNKNOWN = "completeness is unknown"
EMPTY, LEFT_OUT = f"The table is empty, so {UNKNOWN}.", f"No Redis is set for this cache, so {UNKNOWN}."


def _cache_asset(name: str, group: str, description: str, columns: dict[str, tuple[Any, str]]) -> dg.AssetsDefinition:
    stem = CACHES[name]
    complete = dg.AssetCheckSpec(COMPLETE, asset=f"{stem}_cache", description="Every entry of the table has its key.")

    @dg.asset(
        name=f"{stem}_cache",
        deps=[f"{stem}_metadata", f"{stem}_updates"],
        group_name=group,
        kinds={"redis"},
        description=description,
        metadata=metadata.columns(columns),
        check_specs=[complete],
    )
    def cache(connections: Connected) -> Iterator[Any]:
        if name not in chosen_caches(connections.settings):
            yield dg.MaterializeResult(metadata={"note": "Not filled: no Redis is set for this cache."})
            yield unknown(COMPLETE, LEFT_OUT)
            return
        store, began = store_of(connections, name), time.time()
        written = store.restore()
        yield dg.MaterializeResult(metadata=metadata.rate(written, began))
        yield completeness(written, *store.uncached())

    return cache


def cache_checks(cache: str | None, name: str) -> set[dg.AssetCheckKey]:
    settings = load_settings()
    if cache:
        settings.redis_address(CACHES[cache])  # one that is asked for by name must not be passed over
    names = [cache] if cache else chosen_caches(settings)
    return {dg.AssetCheckKey(dg.AssetKey(f"{CACHES[chosen]}_cache"), name) for chosen in names}


def unknown(check: str, why: str) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(check_name=check, passed=False, severity=dg.AssetCheckSeverity.WARN, description=why)


def completeness(entries: int, missing: int, examples: list[str]) -> dg.AssetCheckResult:
    if not entries:
        return unknown(COMPLETE, EMPTY)
    return dg.AssetCheckResult(
        check_name=COMPLETE,
        passed=not missing,
        description=f"{missing:,} of {entries:,} entries are missing from Redis.",
        metadata={"missing": missing, "completeness": 1 - missing / entries, "examples": examples},
    )


user_cache = _cache_asset(
    "users",
    "users",
    "Redis db 12: a hash `user:<id>` for each user. A field with no value is left out.",
    {name: ("text", field.doc) for name, field in CACHED.items()},
)
content_cache = _cache_asset(
    "content",
    "content",
    "Redis db 5: a JSON object for each node of the learning graph, with the types that readers need.",
    {"key": ("text", "The node's id."), "value": ("JSON", "All its properties.")},
)
dialcode_cache = _cache_asset(
    "dialcodes",
    "content",
    "Redis db 6: a JSON object for each dial code, the QR codes in textbooks.",
    {"key": ("text", "The code in upper case."), "value": ("JSON", "All its properties.")},
)

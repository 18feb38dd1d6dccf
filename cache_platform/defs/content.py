"""The content and dial code tables, and their first load."""

import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from cache_platform.content.load import load
from cache_platform.content.store import EntryStore
from cache_platform.content.tables import COLUMNS
from cache_platform.defs import metadata
from cache_platform.defs.resources import Connected
from cache_platform.errors import PlatformError
from cache_platform.operations.caches import CACHES


def _table_asset(cache: str, entry: str) -> dg.AssetsDefinition:
    @dg.asset(
        name=f"{cache}_metadata",
        deps=[f"{cache}_updates"],
        group_name="content",
        kinds={"polars", "deltalake"},
        description=f"One row for each {entry}. Materialising folds the log into it.",
        metadata=metadata.columns(COLUMNS),
    )
    def folded(connections: Connected) -> dg.MaterializeResult[None]:
        if not connections.settings.has_redis(cache):
            return dg.MaterializeResult(metadata={"note": "Not folded: no Redis is set for this cache."})
        began = time.time()
        return dg.MaterializeResult(
            metadata=metadata.rate(EntryStore(connections, cache).fold(datetime.now(UTC)), began)
        )

    return folded


content_metadata = _table_asset("content", "content, collection, question or other node of the learning graph")
dialcode_metadata = _table_asset("dialcode", "dial code")


class Export(dg.Config):
    cache: Literal["content", "dialcodes"]
    file: str = Field(description="JSON lines for content, CSV for dial codes, on the machine that runs this.")


@dg.op
def load_file(config: Export, connections: Connected) -> dg.Output[dict[str, Any]]:
    loaded = asdict(load(EntryStore(connections, CACHES[config.cache]), Path(config.file)))
    if loaded["bad_lines"]:
        left_out = f"{loaded['bad_lines']:,} lines were left out: {'; '.join(loaded['examples'])}"
        raise PlatformError(f"Loaded {loaded['entries']:,} entries of {Path(config.file).name}, but {left_out}.")
    return dg.Output(loaded, metadata=loaded)


@dg.job(description="Fill the content or the dial code cache from an export. It never replaces what an event set.")
def load_export() -> None:
    load_file()

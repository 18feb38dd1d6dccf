"""The daily work that keeps the data directory flat, and erases deleted users from it."""

from collections import Counter
from datetime import datetime, timedelta

from upath import UPath

from cache_platform import drift
from cache_platform.content.tables import EntryTables
from cache_platform.operations.caches import UPDATERS
from cache_platform.reports import files as reports
from cache_platform.reports.columns import COLUMNS
from cache_platform.reports.inputs import input_table
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import Table, retried_on_conflict
from cache_platform.stores.folders import remove_older, require_data
from cache_platform.streams.dead_letters import DeadLetters
from cache_platform.streams.journal import Journal
from cache_platform.users.erasure import erase_and_prune
from cache_platform.users.store import UserStore
from cache_platform.users.tables import UserTables

STEPS = "steps"  # Dagster's hand-overs between steps, where the data directory is an object store
HISTORY = timedelta(days=30)  # of journals, lists of drift, and Dagster's runs


def upkeep(connections: Connections, now: datetime) -> Counter[str]:
    """Run daily, this leaves no trace of a deleted user's name or contacts after `ERASURE_DAYS`.

    A name can wait a day for this to rewrite its file, and a day more if a rebuild has read it just before. The
    replaced file then waits out its days, and up to a day for the run that deletes it. Hence the three held back.
    """
    root, days = connections.root, connections.settings.erasure_days
    require_data(root)
    expiry = now - timedelta(days=days - 1)
    # What needs no server comes first, so that an outage does not hold it up.
    counts = Counter(
        reports_expired=remove_older((root / reports.FOLDER).rglob("*"), expiry.timestamp()),
        drift_lists_expired=remove_older((root / drift.FOLDER).glob("*"), (now - HISTORY).timestamp()),
    )
    remove_older((root / STEPS).rglob("*"), (now - HISTORY).timestamp())
    for stream in UPDATERS:
        counts["dead_letter_files_expired"] += DeadLetters(root, stream).expire(expiry)
    unneeded_since = now - timedelta(days=days - 3)
    try:
        counts["files_vacuumed"] = sum(table.vacuum(unneeded_since) for table in other_tables(root))
    finally:  # nor does trouble in another table hold up erasure
        counts["files_vacuumed"] += sum(table.vacuum(unneeded_since) for table in user_tables(root))
        if any(table.files for table in user_tables(root)):  # a deployment may keep only content
            counts["users_erased"] = erase_and_prune(UserStore(connections))
    for stream in UPDATERS:
        _prune_journal(connections, stream, now - HISTORY)
    return counts


@retried_on_conflict
def _prune_journal(connections: Connections, stream: str, before: datetime) -> None:
    Journal(connections.root, stream).prune(before)


def user_tables(root: UPath) -> list[Table]:
    users = UserTables(root)
    return [users.base, users.log, users.app]


def other_tables(root: UPath) -> list[Table]:
    users, entries = UserTables(root), [EntryTables(root, cache) for cache in ("content", "dialcode")]
    return [
        *(users.locations, users.organisations),
        *(table for tables in entries for table in (tables.base, tables.log)),
        *(Journal(root, stream).table for stream in UPDATERS),
        *(input_table(root, kind) for kind in COLUMNS),
    ]

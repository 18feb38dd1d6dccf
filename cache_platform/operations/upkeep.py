"""The daily work that keeps the data directory flat, and erases deleted users from it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from upath import UPath

from cache_platform import drift
from cache_platform.content.tables import entry_log, entry_table
from cache_platform.operations.caches import UPDATERS
from cache_platform.reports import files as reports
from cache_platform.reports.columns import COLUMNS
from cache_platform.reports.inputs import input_table
from cache_platform.stores.connections import Connections
from cache_platform.stores.delta import Table, retried_on_conflict
from cache_platform.stores.folders import remove_older, require_data, storage_errors
from cache_platform.streams.dead_letters import DeadLetters
from cache_platform.streams.journal import Journal
from cache_platform.users.erasure import erase_and_prune
from cache_platform.users.store import UserStore
from cache_platform.users.tables import user_tables

STEPS = "steps"  # Dagster's hand-overs between steps, where the data directory is an object store
HISTORY = timedelta(days=30)  # of journals, lists of drift, and Dagster's runs


def upkeep(connections: Connections, now: datetime) -> Counter[str]:
    """Run daily, this leaves no trace of a deleted user's name or contacts after `ERASURE_DAYS`.

    A name can wait a day for this to rewrite its file, and a day more if a rebuild has read it just before. The
    replaced file then waits out its days, and up to a day for the run that deletes it. Hence the three held back.
    """
    root, days = connections.root, connections.settings.erasure_days
    require_data(root)
    expiry, unneeded_since, history = now - timedelta(days=days - 1), now - timedelta(days=days - 3), now - HISTORY
    counts, failures = Counter[str](), list[Exception]()

    @contextmanager
    def chore() -> Iterator[None]:
        """An outage, or damage in one table, must not keep a deleted user in another."""
        try:
            with storage_errors():
                yield
        except Exception as error:
            failures.append(error)

    for folder, before, counted_as in (
        (reports.FOLDER, expiry, "reports_expired"),
        (drift.FOLDER, history, "drift_lists_expired"),
        (STEPS, history, "step_outputs_expired"),
    ):
        with chore():
            counts[counted_as] = remove_older((root / folder).rglob("*"), before.timestamp())
    for table in all_tables(root):
        with chore():
            counts["files_vacuumed"] += table.vacuum(unneeded_since)
    for stream in UPDATERS:
        with chore():
            counts["dead_letter_files_expired"] += DeadLetters(root, stream).expire(expiry)
        with chore():
            _prune_journal(root, stream, history)
    with chore():
        if any(table.files for table in user_tables(root)):  # a deployment may keep only content
            counts["users_erased"] = erase_and_prune(UserStore(connections))
    if failures:
        raise failures[0]
    return counts


@retried_on_conflict
def _prune_journal(root: UPath, stream: str, before: datetime) -> None:
    Journal(root, stream).prune(before)


def all_tables(root: UPath) -> list[Table]:
    return [
        *user_tables(root),
        *(table(root, cache) for cache in ("content", "dialcode") for table in (entry_table, entry_log)),
        *(Journal(root, stream).table for stream in UPDATERS),
        *(input_table(root, kind) for kind in COLUMNS),
    ]

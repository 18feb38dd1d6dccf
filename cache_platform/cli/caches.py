"""Commands that fill, check and mend the caches."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cache_platform.errors import PlatformError

Cache = StrEnum("Cache", ["users", "content", "dialcodes"])
Loadable = StrEnum("Loadable", ["content", "dialcodes"])
OneCache = Annotated[Cache | None, Argument(help="One cache. By default all three.", show_default=False)]
Confirm = Annotated[bool, Option("--confirm", help="Go on even if many users would be removed or lose a value.")]


def rebuild(
    ids: Annotated[list[str] | None, Option("--id", metavar="ID", help="Just this user. It can be repeated.")] = None,
    ids_file: Annotated[Path | None, Option("--ids", metavar="FILE", help="Just the users in this file.")] = None,
    confirm: Confirm = False,
) -> None:
    """Users: from the source to the table to the cache."""
    from cache_platform.cli.running import phrase, print_table, run

    if ids or ids_file:
        config = {"ids": ids or [], "ids_file": ids_file and str(ids_file.resolve()), "confirm": confirm}
        ran = run("refresh_users", {"refresh_listed_users": {"config": config}})
        ran.end()
        print(f"Users: {phrase(ran.output) or 'none'}.")
        if ran.output.get("not_removed"):
            print("The source lacks those that were not removed. `check users --repair` removes them.")
        if failed := ran.output.get("failed"):
            raise PlatformError(f"The User Read API fails on {failed:,} of these users.")
        return
    ran = run("rebuild_users", {"user_metadata": {"ops": {"publish": {"config": {"confirm": confirm}}}}})
    ran.print_checks()
    ran.end()
    table, cache = ran.materialised["user_metadata"], ran.materialised["user_cache"]
    notes = {
        "deleted": table["deleted"],
        "removed": table["removed"],
        "with unresolved locations": table["unresolved"],
        "with malformed JSON": table["malformed"],
        "that the API would not show": table["unread"],
    }
    print(f"Read {table['dagster/row_count']:,} users in {table['seconds']} s{phrase(notes) and ': '}{phrase(notes)}.")
    for check in ran.checks:
        if check.check_name == "few_users_have_malformed_json":
            print_table(check.metadata["examples"].value, most=5)
    passed = sum(check.passed for check in ran.checks)
    print(
        f"Cached {cache['dagster/row_count']:,} in {cache['seconds']} s. {passed} of {len(ran.checks)} checks passed."
    )


def restore(cache: OneCache = None) -> None:
    """From the tables to the caches, with no load on the source."""
    from cache_platform.cli.running import run
    from cache_platform.defs.caches import cache_checks

    checks = cache_checks(cache, "has_every_table_entry")
    ran = run("restore_caches", checks=checks, assets={check.asset_key for check in checks})
    for asset, facts in sorted(ran.materialised.items()):
        print(f"{asset}: restored {facts['dagster/row_count']:,} entries in {facts['seconds']} s.")
    ran.print_checks()
    ran.end()


def check(
    cache: OneCache = None,
    repair: Annotated[bool, Option("--repair", help="Rewrite the entries that differ.")] = False,
    confirm: Confirm = False,
) -> None:
    """Compare source, table and cache, field by field. Exits 1 on drift, and changes nothing without --repair."""
    from cache_platform.cli.running import phrase, print_table, run
    from cache_platform.defs.caches import cache_checks

    if repair:
        config = {"caches": [str(cache)] if cache else [], "confirm": confirm}
        ran = run("repair_caches", {"repair_what_differs": {"config": config}})
        for name, counts in ran.output.items():
            print(f"Repaired {name}: {phrase(counts) or 'nothing could be'}.")
    else:
        ran = run("check_caches", checks=cache_checks(cache, "has_no_drift"))
    for result in ran.checks:
        print(f"{result.asset_key.to_user_string()}: {result.description}")
        print_table(result.metadata["by_class"].value)
        if "file" in result.metadata:
            print(f"For example: {result.metadata['examples'].value or 'none'}")
            print(f"The whole list: {result.metadata['file'].value}")
    ran.end()


def load(
    cache: Annotated[Loadable, Argument(help="The cache to fill.")],
    file: Annotated[Path, Argument(help="JSON lines for content, CSV for dial codes.")],
) -> None:
    """First fill from an export. It replaces older loads and what Sunbird's jobs wrote, never what `sync` did."""
    from cache_platform.cli.running import run

    ran = run("load_export", {"load_file": {"config": {"cache": cache.value, "file": str(file.absolute())}}})
    ran.end()
    dates = ran.output["unreadable_dates"]
    print(f"Loaded {ran.output['entries']:,} entries.{f' {dates:,} unreadable dates were left out.' if dates else ''}")


def upkeep() -> None:
    """Fold the logs, erase deleted users and drop old files, as the nightly schedules do."""
    from cache_platform.cli.running import phrase, run

    ran = run("upkeep")
    ran.end()
    run("fold_logs").end()
    print(f"Upkeep done: {phrase(ran.output) or 'nothing was due'}.")

"""The `report` command."""

import sys
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option, prompt

Kind = StrEnum("Kind", ["userinfo", "progress", "response"])


def report(
    kind: Annotated[Kind, Argument(help="Which report.")],
    batch: Annotated[list[str] | None, Option(metavar="ID", help="A batch. It can be repeated.")] = None,
    every: Annotated[bool, Option("--all", help="Every batch.")] = False,
    org: Annotated[
        str | None, Option(metavar="ID", help="Who asks. By default the course's own; userinfo must name it.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A folder or an s3:// URL. By default `reports` in the data directory.")
    ] = None,
) -> None:
    """Make an exhaust report for one batch, several or all."""
    from pydantic import SecretStr

    from cache_platform.cli.running import print_table, run
    from cache_platform.settings import load_settings
    from cache_platform.stores.folders import folder_at

    settings = load_settings()
    if kind == "userinfo" and org and not settings.report_password and sys.stdin.isatty():
        settings.report_password = SecretStr(prompt("Password for the zip", hide_input=True, confirmation_prompt=True))
    config = {
        "kind": kind.value,
        "batches": batch or [],
        "all_batches": every,
        "org": org,
        "out": out and str(folder_at(out, "--out")),
    }
    ran = run("make_reports", {"write_reports": {"config": config}}, settings)
    if made := ran.materialised.get("exhaust_reports"):
        print_table(made["files"])
        print(f"Wrote {made['file_count']:,} {kind} report(s), with {made['rows']:,} rows.")
    ran.print_checks()
    ran.end()

"""The reports' input tables as assets, and the job that makes the files."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from cache_platform.defs import metadata, sources
from cache_platform.defs.resources import Connected
from cache_platform.errors import PlatformError
from cache_platform.reports import files, inputs
from cache_platform.reports.columns import COLUMNS, Kind
from cache_platform.reports.courses import read_batches
from cache_platform.stores.folders import folder_at, make_folder

FEW = 0.01  # of all learners
_DESCRIPTIONS: dict[Kind, str] = {
    "userinfo": "Each active enrolment, with the learner's places and type. Names are joined later, after consent.",
    "progress": "Each active enrolment, with the learner's places and type, progress and best scores.",
    "response": "Each question of each attempt by an actively enrolled learner.",
}
_CHECKS = {
    "has_every_active_enrolment": "Every active enrolment that has a date is in the table.",
    "few_learners_lack_a_profile": f"At most {FEW:.0%} of learners are missing from the user table.",
}
_LOGGED = 200  # failed batches


def _key(kind: Kind) -> dg.AssetKey:
    return dg.AssetKey(f"{kind}_exhaust_input")


def _spec(kind: Kind) -> dg.AssetSpec:
    courses = [sources.course_batch, sources.content_hierarchy, sources.user_enrolments]
    return dg.AssetSpec(
        _key(kind),
        deps=[
            "user_metadata",
            "user_updates",
            *courses,
            *([] if kind == "userinfo" else [sources.assessment_aggregator]),
        ],
        description=_DESCRIPTIONS[kind],
        group_name="reports",
        kinds={"polars", "deltalake"},
        metadata=metadata.columns(COLUMNS[kind]),
        skippable=True,
    )


def verdicts(kind: Kind, counts: Counter[str]) -> list[dg.AssetCheckResult]:
    rows, active, unknown = counts["enrolments"], counts["active_enrolments"], counts["without_profile"]
    return [
        dg.AssetCheckResult(
            asset_key=_key(kind),
            check_name="has_every_active_enrolment",
            passed=rows == active,
            description=f"The table has {rows:,} of {active:,} active enrolments.",
        ),
        dg.AssetCheckResult(
            asset_key=_key(kind),
            check_name="few_learners_lack_a_profile",
            passed=unknown <= FEW * rows,
            severity=dg.AssetCheckSeverity.WARN,
            description=f"{unknown:,} of {rows:,} learners are missing from the user table.",
            metadata={"without_profile": unknown},
        ),
    ]


@dg.multi_asset(
    specs=[_spec(kind) for kind in COLUMNS],
    check_specs=[
        dg.AssetCheckSpec(name, asset=_key(kind), description=text)
        for kind in COLUMNS
        for name, text in _CHECKS.items()
    ],
    can_subset=True,
)
def exhaust_inputs(context: dg.AssetExecutionContext, connections: Connected) -> Iterator[Any]:
    """Whichever of the three are selected share one scan."""
    began, checks = time.time(), context.selected_asset_check_keys
    kinds = [kind for kind in COLUMNS if _key(kind) in {*context.selected_asset_keys, *(c.asset_key for c in checks)}]
    for kind, (_, counts) in inputs.build(connections, read_batches(connections), kinds).items():
        if _key(kind) in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=_key(kind), metadata=metadata.rate(counts["rows"], began))
        yield from (v for v in verdicts(kind, counts) if dg.AssetCheckKey(_key(kind), v.check_name or "") in checks)


class Report(dg.Config):
    kind: Literal["userinfo", "progress", "response"]
    batches: list[str] = Field([], description="Batch ids, with or without `BatchId_` in front.")
    all_batches: bool = Field(False, description="Every batch, in place of a list.")
    org: str | None = Field(
        None, description="The organisation that asks. By default the course's own, but userinfo must name it."
    )
    out: str | None = Field(None, description="The folder to write to. By default `reports` in the data directory.")


@dg.op
def write_reports(context: dg.OpExecutionContext, config: Report, connections: Connected) -> Iterator[Any]:
    """Bring the input table up to date, then write a file for each batch."""
    if bool(config.batches) == config.all_batches:
        raise PlatformError("Name some batches, or ask for all of them, but not both.")
    if (org := config.org and config.org.strip()) == "":  # as from an unset variable; the course's own sees everyone
        raise PlatformError("The organisation that asks is blank. Give its id, or leave it out for the course's own.")
    if config.kind == "userinfo":
        if not org:
            raise PlatformError(
                "A userinfo report must name the organisation that asks for it: consent is given to one."
            )
        connections.settings.need("report_password")
    out = folder_at(config.out, "`out`") if config.out else make_folder(connections.root, files.FOLDER)
    request, known = files.Request(config.kind, org, out), read_batches(connections)
    batches, failed = files.chosen(request, known, None if config.all_batches else config.batches)
    made: list[files.Made] = []
    if batches:
        began = time.time()
        table, counts = inputs.build(connections, known, [config.kind])[config.kind]
        yield dg.AssetMaterialization(_key(config.kind), metadata=metadata.rate(counts["rows"], began))
        yield from map(metadata.evaluation, verdicts(config.kind, counts))
        for result in files.make(connections, request, batches, table):
            made.append(result) if isinstance(result, files.Made) else failed.append(result)
    if made:
        yield dg.AssetMaterialization(sources.report_files.key, metadata=_listing(config.kind, sorted(made)))
    for failure in failed[:_LOGGED]:
        context.log.error(f"Batch {failure.batch}: {failure.reason}")
    if failed:
        named = "; ".join(f"batch {failure.batch}: {failure.reason.rstrip('.')}" for failure in failed[:10])
        raise PlatformError(f"No report for {named}{f'; and {len(failed) - 10:,} more' if len(failed) > 10 else ''}.")
    yield dg.Output(None)


def _listing(kind: Kind, made: list[files.Made]) -> dict[str, Any]:
    rows = [
        (
            file.batch,
            file.path,
            file.rows,
            file.without_profile,
            ", ".join(f"{n} {why}" for why, n in sorted(file.left_out.items())),
        )
        for file in made
    ]
    return {
        "kind": kind,
        "file_count": len(made),
        "rows": sum(file.rows for file in made),
        "files": metadata.table(["batch", "path", "rows", "without_profile", "left_out"], [*rows]),
    }


@dg.job(description="Make one kind of report, for one batch, several or all.")
def make_reports() -> None:
    write_reports()

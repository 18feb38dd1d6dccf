"""What the UI shows of a table or a count. Never a name or a contact."""

import time
from collections.abc import Mapping
from typing import Any

import dagster as dg


def columns(described: Mapping[str, tuple[Any, str]]) -> dict[str, dg.TableSchema]:
    """Column docs, from each column's type and description."""
    schema = dg.TableSchema([dg.TableColumn(name, str(dtype), doc) for name, (dtype, doc) in described.items()])
    return {"dagster/column_schema": schema}


def rate(rows: int, began: float) -> dict[str, Any]:
    """`began` is a `time.time()`."""
    seconds = max(time.time() - began, 1e-3)
    return {"dagster/row_count": rows, "seconds": round(seconds, 2), "rows_per_second": round(rows / seconds)}


def table(headings: list[str], rows: list[tuple[Any, ...]]) -> dg.MetadataValue[Any]:
    records = [dg.TableRecord(dict(zip(headings, row, strict=True))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(heading) for heading in headings]))


def evaluation(result: dg.AssetCheckResult) -> dg.AssetCheckEvaluation:
    """A check's result, in the form that a sensor or a plain op reports it."""
    assert result.asset_key
    assert result.check_name
    return dg.AssetCheckEvaluation(
        asset_key=result.asset_key,
        check_name=result.check_name,
        passed=result.passed,
        metadata=result.metadata,
        severity=result.severity,
        description=result.description,
    )

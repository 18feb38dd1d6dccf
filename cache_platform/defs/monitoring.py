"""Two sensors that tell the outside world how things stand: a Prometheus file, and a webhook."""

import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import dagster as dg
import msgspec
import requests
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus as Record
from requests.adapters import HTTPAdapter
from requests.exceptions import SSLError

from cache_platform.defs.caches import UNKNOWN
from cache_platform.defs.jobs import JOB_NAMES
from cache_platform.defs.resources import Connected
from cache_platform.errors import OutageError, PlatformError
from cache_platform.operations.metrics import stream_states, write_metrics
from cache_platform.settings import Settings, variable
from cache_platform.streams.status import LONGEST_WAIT

REMIND_SECONDS = 3600
_EVALUATED = {Record.SUCCEEDED, Record.FAILED}


class _Told(msgspec.Struct):
    """What the webhook has heard of."""

    at: float
    runs: list[str] = []
    checks: list[int] = []
    outages: dict[str, float] = {}


def _latest_results(instance: dg.DagsterInstance, checks: Sequence[dg.AssetCheckKey]) -> Iterator[tuple[int, Any]]:
    """Each check's last evaluation, with its record's id. One that had nothing to compare with is no news."""
    for check in checks:
        for record in instance.event_log_storage.get_asset_check_execution_history(check, 1, status=_EVALUATED):
            result: Any = record.evaluation
            if result.severity == dg.AssetCheckSeverity.ERROR or UNKNOWN not in (result.description or ""):
                yield record.id, result


def _outages(connections: Connected, before: dict[str, float], now: float) -> tuple[dict[str, float], list[str]]:
    """By stream that cannot be read, when to tell of that; and what to tell now. No run starts, so none fails."""
    errors = {name: s for name, s in stream_states(connections).items() if isinstance(s, PlatformError)}
    due = {name: before.get(name, now + LONGEST_WAIT.seconds) for name in errors}
    told = [name for name in due if due[name] <= now]
    lines = [f"The {name} stream cannot be read. {errors[name]}" for name in told]
    return due | dict.fromkeys(told, now + REMIND_SECONDS), lines


def monitoring_sensors(
    checks: Sequence[dg.AssetCheckKey], default_status: dg.DefaultSensorStatus
) -> list[dg.SensorDefinition]:
    @dg.sensor(
        minimum_interval_seconds=60, default_status=default_status, description="Writes the Prometheus text file."
    )
    def metrics_file(context: dg.SensorEvaluationContext, connections: Connected) -> dg.SkipReason:
        results = {
            (e.asset_key.to_user_string(), e.check_name): e for _, e in _latest_results(context.instance, checks)
        }
        successes: dict[tuple[str, ...], float] = {
            (job,): run.end_time or 0
            for job in JOB_NAMES
            for run in context.instance.get_run_records(
                dg.RunsFilter(job_name=job, statuses=[dg.DagsterRunStatus.SUCCESS]), limit=1
            )
        }
        samples: dict[str, dict[Any, float]] = {
            "check_passed": {labels: result.passed for labels, result in results.items()},
            "completeness_ratio": {
                labels: r.metadata["completeness"].value
                for labels, r in results.items()
                if "completeness" in r.metadata
            },
            "last_success_timestamp_seconds": successes,
        }
        return dg.SkipReason(f"Wrote {write_metrics(connections, samples)}.")

    @dg.sensor(
        minimum_interval_seconds=30,
        default_status=default_status,
        description="Calls the webhook on a failed run or check, or a stream that cannot be read.",
    )
    def alerts(context: dg.SensorEvaluationContext, connections: Connected) -> dg.SkipReason:
        if not connections.settings.webhook_url:
            return dg.SkipReason(f"{variable('webhook_url')} is not set.")
        now, told = time.time(), _Told(at=time.time() - 3600)
        with suppress(msgspec.DecodeError):  # a cursor can be reset or edited in the UI
            told = msgspec.json.decode(context.cursor or "", type=_Told)
        since = datetime.fromtimestamp(told.at, UTC)
        failed = context.instance.get_run_records(
            dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since), limit=100
        )
        runs = [r.dagster_run for r in failed if r.dagster_run.job_name in (*JOB_NAMES, "__ASSET_JOB")]
        lines = [f"Run {run.run_id[:8]} of {run.job_name} failed." for run in runs if run.run_id not in told.runs]
        failing = {number: result for number, result in _latest_results(context.instance, checks) if not result.passed}
        lines += [
            f"{result.asset_key.to_user_string()} failed {result.check_name}. {result.description or ''}".strip()
            for number, result in failing.items()
            if number not in told.checks
        ]
        outages, unread = _outages(connections, told.outages, now)
        lines += unread
        if lines:
            _post(connections.settings, lines)
        # The cursor moves only after the call, so an alert is late rather than lost. The minute allows for clocks.
        told = _Told(now - 60, [run.run_id for run in runs], list(failing), outages)
        context.update_cursor(msgspec.json.encode(told).decode())
        return dg.SkipReason(f"Sent {len(lines)} alert(s)." if lines else "Nothing has failed.")

    return [metrics_file, alerts]


def _post(settings: Settings, lines: list[str]) -> None:
    trusted = ssl.create_default_context()
    if settings.tls_ca_file:  # besides the usual ones, since a webhook is often a public service
        trusted.load_verify_locations(settings.tls_ca_file)
    (adapter := HTTPAdapter()).init_poolmanager(1, 1, ssl_context=trusted)
    try:
        with requests.Session() as session:
            session.mount("https://", adapter)
            alert = {"text": "\n".join(["cache-platform:", *lines])}
            session.post(settings.need("webhook_url"), json=alert, timeout=10).raise_for_status()
        return
    except requests.RequestException as error:
        cause = type(error).__name__  # its text has the URL, which is a secret
        suspect = variable("tls_ca_file" if isinstance(error, SSLError) else "webhook_url")
    raise OutageError(f"The webhook did not take the alert ({cause}). Check {suspect}.")

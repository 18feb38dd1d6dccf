"""The `cache-platform` command."""

import atexit
import gc
import signal
import sys
import tempfile
import traceback

import typer

from cache_platform.cli import caches, diagnosis, reports, sandbox, streams
from cache_platform.errors import PlatformError

app = typer.Typer(
    help="Sunbird's user, content and dial code caches, and its reports. Settings are CACHE_PLATFORM_ variables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(sandbox.demo, diagnosis.doctor, caches.rebuild, caches.restore, streams.sync, caches.load),
    *(caches.check, diagnosis.explain, reports.report, caches.upkeep),
):
    app.command()(command)
app.add_typer(streams.dead_letters, name="dead-letters")
app.add_typer(sandbox.app, name="sandbox")


def _hang_up(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the shell and the terminal each send one
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that leases are given up and servers stopped
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not under nohup
        signal.signal(signal.SIGHUP, _hang_up)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(1_000_000)  # importing Dagster makes half a million objects, and none is garbage
    atexit.register(gc.freeze)  # nor is it worth sifting them on the way out
    try:
        app()
    except PlatformError as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        with tempfile.NamedTemporaryFile("w", prefix="cache-platform-", suffix=".txt", delete=False) as details:
            traceback.print_exc(file=details)
        reason = str(error).strip().partition("\n")[0][:200]
        sys.exit(f"Error: unexpected {type(error).__name__} ({reason}). The details are in {details.name}.")

"""Commands for the two streams."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option, Typer

from cache_platform.errors import OutageError, PlatformError, SupersededError

Stream = StrEnum("Stream", ["users", "content"])
OneStream = Annotated[Stream | None, Argument(help="One stream. By default both.", show_default=False)]
RETRY_SECONDS = 5
RESTART_SECONDS = 30

dead_letters = Typer(help="Messages that could not be applied.", no_args_is_help=True)


def sync(
    stream: OneStream = None,
    follow: Annotated[bool, Option("--follow", help="Stay, and take in events as they come.")] = False,
    confirm: Annotated[
        bool, Option("--confirm", help="Go on through a flood of bad messages, or of users who are gone.")
    ] = False,
) -> None:
    """Take in what the topics hold now, then exit."""
    from cache_platform.operations.caches import chosen_streams
    from cache_platform.settings import load_settings

    names, errors = [stream] if stream else list(map(Stream, chosen_streams(load_settings()) or Stream)), []
    if follow:
        _follow(names[0], confirm) if len(names) == 1 else _follow_both(confirm)
        return
    for name in names:  # trouble in one never holds up the other
        try:
            _take_in(name, "drain", confirm)
        except PlatformError as error:
            errors.append(str(error))
    if errors:
        raise PlatformError(" ".join(dict.fromkeys(errors)))


def _take_in(stream: Stream, mode: str, confirm: bool) -> None:
    from datetime import UTC, datetime

    from cache_platform.cli.running import phrase, run
    from cache_platform.defs.streams import partition_key

    config = {f"take_in_{stream}": {"config": {"mode": mode, "confirm": confirm}}}
    ran = run(f"sync_{stream}", config, partition_key=partition_key(datetime.now(UTC)))
    if not ran.error:
        own, *others = ran.observed.values() or [{}]
        codes = {
            f"dial codes {name}": n
            for facts in others
            for name, n in facts.items()
            if name not in ("taken", "dead_letters")
        }
        wanted = (
            " A rename reaches very many users: run `cache-platform rebuild`." if own.pop("rebuilds_wanted", 0) else ""
        )
        print(f"{stream}: {phrase({'events taken': own.pop('taken', 0)} | own | codes) or 'nothing new'}.{wanted}")
    ran.end()


def _follow(stream: Stream, confirm: bool) -> None:
    """One run an hour, as under the sensor. After the first has begun well, an outage is waited out."""
    import sys
    import time

    _take_in(stream, "drain", confirm)
    while True:
        try:
            _take_in(stream, "whole_hour", confirm)
        except (OutageError, SupersededError) as error:
            print(f"{error} Trying again in {RETRY_SECONDS} s.", file=sys.stderr)
            time.sleep(RETRY_SECONDS)


def _follow_both(confirm: bool) -> None:
    """A process each, so that trouble in one never holds up the other. One that stops alone is started again."""
    import subprocess
    import sys

    command = [sys.executable, "-m", "cache_platform", "sync", "--follow", *(["--confirm"] if confirm else [])]
    children = {name: subprocess.Popen([*command, name]) for name in Stream}
    try:
        while True:
            try:
                for child in children.values():
                    child.wait(RESTART_SECONDS)
                raise PlatformError("Both updaters have stopped.")
            except subprocess.TimeoutExpired:
                stopped = [name for name, child in children.items() if child.poll() is not None]
                children |= {name: subprocess.Popen([*command, name]) for name in stopped}
    finally:
        for child in children.values():
            child.terminate()
            child.wait()


@dead_letters.command("list")
def list_letters(stream: OneStream = None) -> None:
    """Show each one's topic, partition, offset and reason."""
    from cache_platform.settings import load_settings
    from cache_platform.stores.folders import data_dir, require_data
    from cache_platform.streams.dead_letters import DeadLetters

    root, count = data_dir(load_settings()), 0
    require_data(root)
    for name in [stream] if stream else Stream:
        for topic, partition, offset, _, reason in DeadLetters(root, name).listing().iter_rows():
            print(f"{topic}  partition {partition}  offset {offset}  {reason}")
            count += 1
    print(f"{count:,} dead letters.")


@dead_letters.command()
def replay(stream: OneStream = None) -> None:
    """Try them again. Those that still fail stay."""
    from cache_platform.cli.running import run

    ran = run("replay_dead_letters", {"replay_letters": {"config": {"streams": [str(stream)] if stream else []}}})
    ran.end()
    for name, counts in ran.output.items():
        print(f"{name}: {counts.get('taken', 0):,} replayed, {counts.get('dead_letters', 0):,} still dead.")

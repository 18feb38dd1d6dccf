"""The sandbox's commands: the only place outside it that imports it."""

import shlex
from typing import Annotated

from typer import Option, Typer

app = Typer(help="Real Cassandra, Kafka and Redis on loopback, with no Docker and no root.", no_args_is_help=True)


def demo(port: Annotated[int | None, Option(help="The UI's port. By default 3000, or any free one.")] = None) -> None:
    """Sandbox, sample data, first rebuild, live traffic and the Dagster UI. Ctrl-C stops it all."""
    from cache_platform.sandbox.demo import run_demo

    run_demo(port)


@app.command()
def up() -> None:
    """Start the servers, and leave them running."""
    from cache_platform.sandbox.control import Sandbox

    sandbox = Sandbox()
    started = sandbox.up()
    print(f"Started {', '.join(started)}." if started else "The sandbox was already running.")
    print('Point commands at it with: eval "$(cache-platform sandbox env)"')


@app.command()
def down() -> None:
    """Stop the servers that `up` started."""
    from cache_platform.sandbox.control import Sandbox

    stopped = Sandbox().down()
    print(f"Stopped {', '.join(stopped)}." if stopped else "The sandbox was not running.")


@app.command()
def env() -> None:
    """Print the sandbox's settings as `export` lines."""
    from cache_platform.sandbox.control import Sandbox

    for name, value in Sandbox().exports().items():
        print(f"export {name}={shlex.quote(value)}")


@app.command()
def seed(
    users: Annotated[int, Option(min=1, help="How many users.")] = 1000,
    enrolments: Annotated[int, Option(min=0, help="How many of them, at most, are in a course.")] = 2000,
) -> None:
    """Replace all that the sandbox holds with repeatable sample data."""
    from cache_platform.sandbox.control import Sandbox
    from cache_platform.sandbox.seed import seed as fill

    fill(Sandbox(), users, enrolments)
    print(f"Seeded {users:,} users and {min(users, enrolments):,} enrolments. The caches and tables are empty.")


@app.command()
def api(
    delay_ms: Annotated[int, Option(min=0, help="How long each call takes.")] = 0,
    failure_rate: Annotated[float, Option(min=0, max=1, help="The share of calls that get a 503.")] = 0,
) -> None:
    """Set how the stand-in for Sunbird's HTTP APIs behaves."""
    from cache_platform.sandbox.api import set_behaviour
    from cache_platform.sandbox.control import Sandbox

    set_behaviour(Sandbox().settings().need("user_api_url"), delay_ms=delay_ms, failure_rate=failure_rate)
    print(f"Each call now takes {delay_ms} ms, and {failure_rate:.0%} of them fail.")

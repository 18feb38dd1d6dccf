import argparse
from pathlib import Path

from platformdirs import user_state_path

from benchmarks import long_runs, odd, reports, sensors, streams, ui, users
from benchmarks.harness import Bench
from benchmarks.publish import publish
from cache_platform.sandbox.sample_users import SampleUsers
from cache_platform.sandbox.seed import seed_users

USUAL = [
    users.small,
    users.rebuild,
    users.neighbour,
    reports.reports,
    ui.ui,
    streams.sync,
    streams.api,
    sensors.sensors,
    sensors.code_server,
    sensors.checks_under_traffic,
    long_runs.after_a_day,
    odd.odd_users,
    odd.odd_events,
    odd.content,
    odd.huge_batch,
]
PARTS = {part.__name__: part for part in (*USUAL, users.scale, sensors.hour_change, long_runs.busy_half_hour)}

parser = argparse.ArgumentParser(
    prog="make bench ARGS=...", description="Measures the product in a sandbox of its own."
)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all but the last three")
parser.add_argument("--users", type=int, default=1_000_000)
parser.add_argument("--rounds", type=int, default=3, help="of each part that takes turns with a peer")
parser.add_argument("--home", type=Path, help="the sandbox's folder; its data is kept for the next run")
parser.add_argument("--keep-running", action="store_true", help="leave the servers up")
parser.add_argument("--publish", action="store_true", help="write the figures into docs/performance.md")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part named {unknown.pop()}")

bench = Bench(
    options.home or user_state_path("cache-platform") / f"bench-{options.users}", options.users, options.rounds
)
try:
    bench.once("users", lambda database: seed_users(database, SampleUsers(options.users)))
    for part in [PARTS[name] for name in options.parts] or USUAL:
        part(bench)
finally:
    if options.publish:
        publish(bench.rows)
    if not options.keep_running:
        bench.sandbox.down()

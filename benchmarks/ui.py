"""Jobs as the UI starts them: through the webserver and the run queue, from the request to the run's end."""

import time

from dagster import DagsterRunStatus
from dagster_graphql import DagsterGraphQLClient

from benchmarks.daemon import running, wait_for
from benchmarks.users import with_small_keyspace
from cache_platform.sandbox.control import answers, free_ports
from cache_platform.sandbox.servers import HOST

PROGRESS = {"ops": {"write_reports": {"config": {"kind": "progress", "all_batches": True}}}}


def ui(bench):
    with_small_keyspace(bench)
    _time_jobs(bench, "1,000 users", {"rebuild_users": {}}, cassandra_keyspace="small")
    jobs = {"rebuild_users": {}, "check_caches": {}, "check_samples": {}, "make_reports": PROGRESS}
    _time_jobs(bench, f"{bench.users:,} users", jobs)


def _time_jobs(bench, size, jobs, **settings):
    bench.empty()
    beside = {"rebuild_users": f"; the command, just before: {bench.run('rebuild', **settings).seconds:.1f} s"}
    bench.empty()
    (port,) = free_ports(1)
    arguments = ("dev", "-h", HOST, "-p", str(port), "-m", "cache_platform.definitions")
    with running(bench, "dagster", *arguments, ready="Serving dagster-webserver", **settings):
        wait_for(lambda: answers(port))
        client = DagsterGraphQLClient(HOST, port)
        for job, config in jobs.items():
            bench.report(f"UI run of `{job}`, {size}", f"{_seconds(client, job, config):.1f} s{beside.get(job, '')}")


def _seconds(client, job, config):
    began, run = time.monotonic(), client.submit_job_execution(job, run_config=config)
    wait_for(lambda: client.get_run_status(run) in (DagsterRunStatus.SUCCESS, DagsterRunStatus.FAILURE), 0.5)
    if client.get_run_status(run) == DagsterRunStatus.FAILURE:
        raise RuntimeError(f"The run of {job} failed.")
    return time.monotonic() - began

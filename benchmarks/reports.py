"""The three reports, beside the driver only reading the columns that the progress report needs."""

import tempfile

from benchmarks.bare import bare_scan
from benchmarks.harness import Round, middle, spread
from cache_platform.sandbox.sample_courses import COURSE_ORG, SampleCourses, batch_id
from cache_platform.sandbox.seed import seed_courses

SCANS = [
    "SELECT userid, courseid, batchid, active, enrolleddate, toUnixTimestamp(enrolled_date),"
    " toUnixTimestamp(completedon), toJson(contentstatus), toJson(certificates), toJson(issued_certificates)"
    " FROM sunbird_courses.user_enrolments WHERE token(userid) > ? AND token(userid) <= ?",
    "SELECT user_id, course_id, batch_id, content_id, attempt_id, total_score, total_max_score,"
    " toUnixTimestamp(last_attempted_on) FROM sunbird_courses.assessment_aggregator"
    " WHERE token(user_id, course_id) > ? AND token(user_id, course_id) <= ?",
]


def reports(bench):
    bench.once("courses", lambda database: seed_courses(database, SampleCourses(bench.users)))
    bench.with_user_table()

    def report(kind, *batches):
        with tempfile.TemporaryDirectory() as out:
            return bench.run("report", kind, *batches, "--org", COURSE_ORG, "--out", out, report_password="bench")

    one = report("progress", "--batch", batch_id(0))  # first, so that Cassandra is warm for the pairs below
    rounds = []
    for _ in range(bench.rounds):
        bare, timed = bare_scan(bench, SCANS), report("progress", "--all")
        rounds.append(Round(bare, timed, bare / timed.seconds))
        print(f"  bare {bare:.1f} s; report {timed}", flush=True)
    bare, timed, share = middle(rounds)
    times = [one._replace(ratio=1 / one.ratio) for one in rounds]
    bench.report(
        "`report progress --all`",
        f"{timed}: {1 / share:.2f}x a bare scan of {bare:.1f} s ({spread(times, '{:.2f}x')})",
        "at most 2x, under 2 GB",
        min(2 * share, 2048 / timed.megabytes),
    )
    bench.report("`report progress`, one batch", str(one))
    for kind in ("userinfo", "response"):
        bench.report(f"`report {kind} --all`", str(report(kind, "--all")))

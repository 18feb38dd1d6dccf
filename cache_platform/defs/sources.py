"""What lies outside this project, so that the graph tells the whole story."""

import dagster as dg


def _source(system: str, name: str, description: str, group: str = "sunbird") -> dg.AssetSpec:
    return dg.AssetSpec([system, name], description=description, group_name=group, kinds={system})


user = _source("cassandra", "user", "Every user's row.")
user_organisation = _source("cassandra", "user_organisation", "Which users belong to which organisations.")
organisation = _source("cassandra", "organisation", "Boards and schools.")
location = _source("cassandra", "location", "States, districts, blocks and clusters.")
course_batch = _source("cassandra", "course_batch", "The batches of each course.")
user_enrolments = _source("cassandra", "user_enrolments", "Who is in which batch, and how far they have come.")
assessment_aggregator = _source("cassandra", "assessment_aggregator", "Each attempt at an assessment.")
content_hierarchy = _source("cassandra", "content_hierarchy", "Each course's tree of units and lessons.")
user_consent = _source("cassandra", "user_consent", "Who agreed to share their contacts with which organisation.")
user_api = _source("api", "user_read", "One user a call. It takes Cassandra's place when USER_SOURCE is api.")
dialcode_api = _source("api", "dialcode_read", "One dial code a call, for codes that content names.")
audit_topic = _source("kafka", "telemetry_audit", "AUDIT events: who changed, never the new values.")
graph_topic = _source("kafka", "learning_graph_events", "Each change to a content or a dial code.")

telemetry = dg.AssetSpec(
    "sunbird_telemetry",
    description="Sunbird's pipeline, which adds the cached user, content and dial code to every telemetry event.",
    deps=["user_cache", "content_cache", "dialcode_cache"],
    group_name="readers",
    kinds={"flink"},
)
report_files = dg.AssetSpec(
    "exhaust_reports",
    description="The files that course admins open. The `make_reports` job writes them.",
    deps=["userinfo_exhaust_input", "progress_exhaust_input", "response_exhaust_input", user_consent],
    group_name="reports",
    kinds={"csv"},
)

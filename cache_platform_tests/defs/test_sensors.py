import json
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import dagster as dg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cache_platform.content.updater import ContentUpdater
from cache_platform.definitions import defs
from cache_platform.defs import monitoring, sensors
from cache_platform.defs.streams import partition_key
from cache_platform.errors import OutageError
from cache_platform.sandbox.certificates import certificates
from cache_platform.sandbox.sample_events import graph_event


@pytest.fixture
def instance(world, monkeypatch, request):
    (home := world.folder / "dagster").mkdir()
    (home / "dagster.yaml").write_text(getattr(request, "param", ""))
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    with dg.DagsterInstance.get() as instance:
        yield instance


@pytest.fixture
def tick(world, instance):
    cursors = {}

    def tick(name, edited_cursor=None):
        resources = {"connections": world.connections()}
        with dg.build_sensor_context(
            instance, edited_cursor or cursors.get(name), sensor_name=name, definitions=defs, resources=resources
        ) as context:
            result = defs.resolve_sensor_def(name).evaluate_tick(context)
        cursors[name] = result.cursor
        return result

    return tick


@pytest.fixture
def metrics(world, tick):
    def metrics():
        tick("metrics_file")
        families = text_string_to_metric_families((world.data_dir / "metrics.prom").read_text())
        samples = [sample for family in families for sample in family.samples]
        return {(s.name.removeprefix("cache_platform_"), *s.labels.values()): s.value for s in samples}

    return metrics


@pytest.fixture
def posts(world, request):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        if (scheme := getattr(request, "param", "http")) == "https":
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificates(world.folder) / "server.pem")
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        world.set(webhook_url=f"{scheme}://127.0.0.1:{server.server_port}")
        yield posts
        server.shutdown()


def sensor_run(instance, status):
    job = defs.resolve_job_def("sync_content")
    return instance.create_run_for_job(job, status=status, tags={"dagster/sensor_name": "content_events"}).run_id


def test_an_idle_topic_starts_no_run_and_the_tick_says_why(world, tick, monkeypatch):
    monkeypatch.setattr(sensors, "time", SimpleNamespace(time=lambda: 0))  # no new hour begins
    world.graph()
    first, second = tick("content_events"), tick("content_events")
    assert (first.run_requests, first.skip_message) == ([], f"Nothing new in {world.topics.graph}.")
    assert [(event.check_name, event.passed) for event in first.asset_events] == [
        ("keeps_up", True),
        ("lost_no_events", True),
    ]
    assert second.asset_events == []


def test_new_events_ask_for_the_current_hour_until_a_run_holds_the_lease(world, tick):
    world.graph(graph_event("a", {"x": 1}))
    for _ in range(2):  # asking moves nothing
        (request,) = tick("content_events").run_requests
        assert request.partition_key == partition_key(datetime.now(UTC))
        assert int(request.tags["dagster/priority"]) > 0
    assert ContentUpdater(world.connections()).leases["content"].take()
    assert "A run is following" in tick("content_events").skip_message


def test_a_killed_run_is_replaced_and_a_failed_one_is_backed_off_from(world, instance, tick, monkeypatch):
    world.graph(graph_event("a", {"x": 1}))
    older, _ = (sensor_run(instance, dg.DagsterRunStatus.STARTED) for _ in range(2))
    assert tick("content_events").skip_message == "A run is starting."
    monkeypatch.setattr(sensors, "LEASING_SECONDS", 0)
    assert tick("content_events").run_requests
    assert instance.get_run_by_id(older).status == dg.DagsterRunStatus.FAILURE
    for _ in range(5):
        sensor_run(instance, dg.DagsterRunStatus.FAILURE)
    assert "The last 5 run(s) failed" in tick("content_events").skip_message


@pytest.mark.parametrize("instance", ["run_monitoring: {enabled: true, start_timeout_seconds: 300}"], indirect=True)
def test_a_slow_pod_gets_as_long_to_start_as_dagster_gives_it(world, instance, tick, monkeypatch):
    world.graph(graph_event("a", {"x": 1}))
    sensor_run(instance, dg.DagsterRunStatus.STARTING)
    for seconds, asks in ((280, 0), (301, 1)):
        monkeypatch.setattr(sensors, "time", SimpleNamespace(time=lambda seconds=seconds: time.time() + seconds))
        assert len(tick("content_events").run_requests) == asks


def test_a_cursor_that_was_edited_stops_no_sensor(world, tick, posts):
    world.graph(graph_event("a", {"x": 1}))
    world.fail("load", "content", "nothing.json")
    for told, cursor in enumerate(("0", "{}", "earliest"), 1):
        assert tick("content_events", cursor).run_requests
        tick("alerts", cursor)
        assert len(posts) == told


def test_keeps_up_fails_for_a_stalled_updater(world, tick):
    old = int((datetime.now(UTC) - timedelta(minutes=6)).timestamp() * 1000)
    world.topics.producer.send(world.topics.graph, b"{}", partition=0, timestamp_ms=old).get(10)
    world.graph(graph_event("fresh", {"x": 1}))
    stalled = tick("content_events").asset_events[0]
    assert (stalled.passed, stalled.metadata["lag"].value, stalled.metadata["overdue"].value) == (False, 2, 1)
    world.run("sync", "content")
    assert tick("content_events").asset_events[0].passed


def test_a_past_partition_consumes_nothing_and_any_can_be_materialised_again(world, instance):
    world.graph(graph_event("a", {"x": 1}), graph_event("q", {"x": 1}, kind="DialCode"), b"bad")

    def materialise(hours_ago):
        key = partition_key(datetime.now(UTC) - timedelta(hours=hours_ago))
        result = defs.resolve_job_def("sync_content").execute_in_process(instance=instance, partition_key=key)
        made = [event.materialization for event in result.get_asset_materialization_events()]
        return {
            m.asset_key.path[0]: [m.metadata[name].value for name in ("taken", "applied", "dead_letters")] for m in made
        }

    assert materialise(3) == {"content_updates": [0, 0, 0], "dialcode_updates": [0, 0, 0]}
    assert world.entries() == {}
    assert materialise(0) == materialise(0) == {"content_updates": [3, 1, 1], "dialcode_updates": [3, 1, 1]}


def test_a_flushed_cache_is_restored_with_no_operator(world, instance, tick):
    world.user("u")
    world.run("rebuild")
    assert tick("cache_watch").run_requests == []
    world.users_db.flushall()
    (request,) = tick("cache_watch").run_requests
    assert (request.job_name, request.asset_selection) == ("restore_caches", [dg.AssetKey("user_cache")])
    world.run("restore", "users")
    world.users_db.hset("cache-platform:state", "rebuild_wanted", world.store().ledger.take_ticket())
    assert [request.job_name for request in tick("cache_watch").run_requests] == ["rebuild_users"]


def test_a_cache_is_restored_while_another_is_being_rebuilt_or_is_away(world, tick):
    world.graph(graph_event("do_1", {"name": "x"}))
    world.run("sync", "content")
    world.users_db.set("cache-platform:lease:rebuild", "held")
    world.set(dialcode_redis_url="redis://127.0.0.1:1/6")
    with pytest.raises(OutageError, match="DIALCODE_REDIS_URL"):
        tick("cache_watch")
    world.content_db.flushdb()
    assert [request.asset_selection for request in tick("cache_watch").run_requests] == [[dg.AssetKey("content_cache")]]


@pytest.mark.parametrize(("cache", "db"), [("user", 12), ("content", 5)])
def test_the_scheduled_work_leaves_out_a_cache_that_has_no_redis(world, instance, tick, cache, db):
    world.set(redis_url=None, user_redis_url=None, content_redis_url=None, dialcode_redis_url=None)
    world.set(**{f"{cache}_redis_url": f"redis://127.0.0.1:{world.sandbox.ports['redis']}/{db}"})
    (world.data_dir / "reports").mkdir(parents=True)
    world.run("upkeep"), world.run("check")
    (request,) = (
        defs.resolve_schedule_def("hourly_sample_check").evaluate_tick(dg.build_schedule_context()).run_requests
    )
    assert request.asset_check_keys == [dg.AssetCheckKey(dg.AssetKey(f"{cache}_cache"), "sample_has_no_drift")]
    nightly = defs.resolve_schedule_def("nightly_rebuild").evaluate_tick(dg.build_schedule_context())
    assert len(nightly.run_requests) == (cache == "user")
    other = "content" if cache == "user" else "users"
    assert "No Redis is set" in tick(f"{other}_events").skip_message
    assert "REDIS_URL is not set" in world.fail("restore", other)
    for job in ("restore_caches", "check_caches"):  # whole, as the UI runs them
        checks = defs.resolve_job_def(job).execute_in_process(instance=instance).get_asset_check_evaluations()
        assert sum("No Redis is set" in check.description for check in checks) == 2


def test_failures_reach_the_webhook_once_and_the_metrics_file(world, instance, tick, posts, metrics):
    world.user("u"), world.user("v")
    world.graph(b"bad")
    world.run("rebuild"), world.run("sync", "content")
    world.graph(b"waiting")
    world.users_db.delete("user:u")
    world.fail("check", "users"), world.fail("load", "content", "nothing.json")
    assert "completeness is unknown" in world.run("check", "dialcodes")
    for _ in range(10):  # runs that never get as far as their checks
        instance.create_run_for_job(defs.resolve_job_def("check_caches"))
    tick("alerts"), tick("alerts")
    (text,) = posts
    assert "of load_export failed" in text
    assert "user_cache failed has_no_drift. 1 of 2 entries differ." in text
    assert "dialcode" not in text

    values = metrics()
    assert [name[1] for name in values if name[0] == "check_passed" and not values[name]] == ["user_cache"]
    assert values["lag_events", "content"] == values["dead_letters", "content"] == 1
    assert values["completeness_ratio", "user_cache", "has_no_drift"] == 0.5
    assert values["last_success_timestamp_seconds", "rebuild_users"] > 0


@pytest.mark.parametrize("posts", ["https"], indirect=True)
def test_a_webhook_may_have_its_certificate_from_our_own_authority(world, tick, posts):
    world.fail("load", "content", "nothing.json")
    with pytest.raises(OutageError, match="Check CACHE_PLATFORM_TLS_CA_FILE"):
        tick("alerts")
    world.set(tls_ca_file=certificates(world.folder) / "ca.pem")
    tick("alerts")
    assert "of load_export failed" in posts[0]


def test_dial_codes_that_their_api_refuses_show_in_the_metrics(world, metrics):
    world.graph(graph_event("do_1", {"dialcodes": ["new1"]}))
    for token, left in (("wrong", 1), ("sandbox-token", 0)):
        world.set(dialcode_api_token=token)
        world.run("sync", "content")
        assert metrics()["work_left", "content"] == left


def test_a_metrics_file_that_cannot_be_written_names_its_setting(world, tick):
    world.set(metrics_file=world.folder / "absent" / "cache.prom")
    with pytest.raises(OutageError, match=r"cache\.prom \(No such file.*Check CACHE_PLATFORM_METRICS_FILE"):
        tick("metrics_file")


def test_a_stream_that_stays_unreadable_reaches_the_webhook(world, tick, posts, monkeypatch):
    world.graph()
    world.set(redis_url=None, content_redis_url="redis://127.0.0.1:1/5")
    began = time.time()
    for minutes, told in ((0, 0), (6, 1), (7, 1), (67, 2)):
        monkeypatch.setattr(monitoring, "time", SimpleNamespace(time=lambda minutes=minutes: began + 60 * minutes))
        tick("alerts")
        assert len(posts) == told
    assert "The content stream cannot be read" in posts[0]
    assert "CONTENT_REDIS_URL" in posts[0]


def test_a_damaged_journal_silences_no_alert(world, tick, posts):
    world.graph(graph_event("a", {"x": 1}))
    world.run("sync", "content"), world.fail("load", "content", "nothing.json")
    for file in (world.data_dir / "content_journal").glob("*.parquet"):
        file.write_bytes(b"")
    tick("alerts")
    assert "of load_export failed" in posts[0]


def test_commands_and_metrics_leave_out_a_stream_that_has_no_redis(world, metrics):
    world.graph(b"bad")
    world.set(redis_url=None, content_redis_url=None, dialcode_api_url=None)
    for command in (["doctor"], ["sync"], ["dead-letters", "replay"]):
        world.run(*command)
    assert [name for name in metrics() if name[0] == "stream_reachable"] == [("stream_reachable", "users")]
    assert "nor is CACHE_PLATFORM_CONTENT_REDIS_URL" in world.fail("sync", "content")

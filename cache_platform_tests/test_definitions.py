import dagster as dg

from cache_platform.definitions import build_defs, defs


def test_the_definitions_load_with_nothing_configured_and_everything_stopped():
    dg.Definitions.validate_loadable(defs)
    assert {d.default_status.name for d in (*defs.sensors, *defs.schedules)} == {"STOPPED"}
    demo = build_defs(running=True)
    assert {d.default_status.name for d in (*demo.sensors, *demo.schedules)} == {"RUNNING"}


def test_every_asset_is_described_and_ours_have_column_docs():
    for node in defs.resolve_asset_graph().asset_nodes:
        assert node.description, node.key
        if node.is_materializable:
            assert all(column.description for column in node.metadata["dagster/column_schema"].columns)


def test_the_rebuild_needs_no_config_and_names_nobody(world):
    world.user("u", firstname="Secretname", email="secretmail", profilelocation="Secretplace")
    with dg.instance_for_test() as instance:
        result = defs.resolve_job_def("rebuild_users").execute_in_process(instance=instance)
        logged = str(instance.all_logs(result.run_id))
    assert world.cached("u")["firstname"] == "Secretname"
    assert "rows_per_second" in logged
    assert "secretname" not in logged.lower()
    assert "secretmail" not in logged
    assert "Secretplace" not in logged

from datetime import UTC, datetime, timedelta

import dagster as dg

from cache_platform.defs.history import prune_runs


@dg.asset(check_specs=[dg.AssetCheckSpec("fine", asset="thing")])
def thing():
    return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=True)])


def test_only_our_old_runs_go_and_they_leave_nothing_behind(tmp_path):
    defs = dg.Definitions([thing], jobs=[dg.define_asset_job(name) for name in ("ours", "theirs")])
    with dg.instance_for_test(temp_dir=str(tmp_path)) as instance:
        ours, theirs = (defs.resolve_job_def(job).execute_in_process(instance=instance) for job in ("ours", "theirs"))
        assert prune_runs(instance, ["ours"], datetime.now(UTC) - timedelta(days=1)) == 0
        assert list(tmp_path.rglob(f"{ours.run_id}*"))
        assert prune_runs(instance, ["ours"], datetime.now(UTC) + timedelta(days=1)) == 1
        results = instance.event_log_storage.get_asset_check_execution_history(*thing.check_keys, limit=9)
        assert instance.get_run_ids() == [result.run_id for result in results] == [theirs.run_id]
        assert not list(tmp_path.rglob(f"{ours.run_id}*"))

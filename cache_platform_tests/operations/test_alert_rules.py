"""Prometheus says nothing of a rule that names no real metric: it just never fires."""

import re
from pathlib import Path

from cache_platform.defs.jobs import JOB_NAMES
from cache_platform.operations.metrics import METRICS

ROOT = Path(__file__).parents[2]
RULES = (ROOT / "deploy" / "alerts.yaml").read_text()


def test_the_rules_name_real_metrics_and_jobs():
    assert set(re.findall(r"cache_platform_(\w+)", RULES)) == set(METRICS) - {"lag_events"}
    late, never = re.search(r'task=~"(.*?)"', RULES)[1].split("|"), re.findall(r'task="(.*?)"', RULES)
    assert set(late) == set(never) < set(JOB_NAMES)


def test_the_manual_says_what_to_do_for_each():
    page = (ROOT / "docs" / "operations.md").read_text()
    assert re.findall(r"^\| `(Cache\w+)`", page, re.MULTILINE) == re.findall(r"alert: (\w+)", RULES)

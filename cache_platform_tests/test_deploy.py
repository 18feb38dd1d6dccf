"""No test runs the Helm chart, so these hold its values to what the image has."""

import tomllib
from pathlib import Path

import yaml
from dotenv import dotenv_values

ROOT = Path(__file__).parent.parent
VALUES = yaml.safe_load((ROOT / "deploy" / "helm-values.yaml").read_text())
CLUSTER = dotenv_values(ROOT / "deploy" / "cluster.env")


def test_the_image_is_of_this_version():
    (deployment,) = VALUES["dagster-user-deployments"]["deployments"]
    assert deployment["image"]["tag"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_the_chart_names_the_postgres_driver_that_is_installed():
    scheme = VALUES["postgresql"]["postgresqlScheme"]
    assert CLUSTER["DAGSTER_POSTGRES_URL"].startswith(f"{scheme}://")
    assert f"\n{scheme.removeprefix('postgresql+')}-binary==" in (ROOT / "constraints.txt").read_text()


def test_the_example_settings_need_no_workers():
    assert not [name for name in CLUSTER if "CELERY" in name]

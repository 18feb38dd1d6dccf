import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_readmes_commands_run_as_written(sandbox, tmp_path):
    """All but `sandbox down`, since the other tests share these servers."""
    (block,) = [
        b for b in re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL) if "sandbox up" in b
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "CACHE_PLATFORM_SANDBOX_DIR": str(sandbox.home)}
    script = block.replace("cache-platform sandbox down", "")
    ran = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "user_cache: 0 of 1,000 entries differ" in ran.stdout
    assert len(list((tmp_path / "reports").glob("*_progress_*.csv"))) == 1


def test_a_failed_command_prints_one_line_and_exits_1():
    ran = subprocess.run([sys.executable, "-m", "cache_platform", "rebuild"], capture_output=True, text=True)
    said = "Error: CACHE_PLATFORM_REDIS_URL is not set, nor is CACHE_PLATFORM_USER_REDIS_URL.\n"
    assert (ran.returncode, ran.stdout, ran.stderr) == (1, "", said)


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)

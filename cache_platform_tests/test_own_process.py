import itertools
import os
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from cache_platform.errors import OutageError, PlatformError
from cache_platform.own_process import in_own_process


def test_items_come_in_order_whatever_their_size():
    with closing(in_own_process(itertools.cycle, sent := [b"", os.urandom(30 * 2**20), None])) as items:
        assert list(itertools.islice(items, 4)) == [*sent, b""]


def test_closing_ends_the_process():
    with closing(in_own_process(iter, os.getpid, None)) as ids:
        assert psutil.Process(child := next(ids)).ppid() == os.getpid()
    assert not psutil.pid_exists(child)


def test_a_failure_is_raised_as_it_was():
    with pytest.raises(PlatformError, match=r"^Check the topic\."):
        next(in_own_process(exec, "from cache_platform.errors import *; raise PlatformError('Check the topic.')"))


def test_so_is_a_failure_to_connect_as_the_arguments_arrive(capfd):
    class Client:
        def __reduce__(self):
            return exec, ("raise OSError('refused')",)

    with pytest.raises(OSError, match="refused"):
        next(in_own_process(itertools.repeat, Client()))
    assert capfd.readouterr().err == ""


def test_a_process_that_is_killed_is_an_outage():
    ids = in_own_process(iter, os.getpid, None)
    psutil.Process(next(ids)).kill()
    with pytest.raises(OutageError, match="status -9"):
        list(ids)


def test_the_process_does_not_outlive_a_parent_that_is_killed():
    program = (
        "import os; from cache_platform.own_process import in_own_process;"
        "ids = in_own_process(iter, os.getpid, None); print(next(ids), flush=True); os.kill(os.getpid(), 9)"
    )
    # The child shares these pipes, so this returns only when it has ended too.
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert (ran.returncode, ran.stdout.strip().isdigit(), ran.stderr) == (-9, True, b"")

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os
os.cpu_count = lambda: {cores}
import cache_platform.frames, polars
print(polars.thread_pool_size())
"""


@pytest.mark.parametrize(("cores", "chosen", "threads"), [(64, None, 8), (3, None, 3), (64, "20", 20)])
def test_polars_gets_at_most_eight_threads_unless_the_operator_chooses(cores, chosen, threads):
    environment = {name: value for name, value in os.environ.items() if name != "POLARS_MAX_THREADS"}
    environment |= {"POLARS_MAX_THREADS": chosen} if chosen else {}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM.format(cores=cores)], env=environment)
    assert int(printed) == threads

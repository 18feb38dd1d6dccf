"""Each file here has servers of its own, since it secures, kills or replaces them."""

from contextlib import closing

import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed

from cache_platform.sandbox.control import Sandbox
from cache_platform.sandbox.database import Database


@pytest.fixture(scope="module")
def sandbox(request, tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"), getattr(request.module, "FLAVOUR", "newest"))
    try:
        sandbox.up()
        yield sandbox
    finally:
        sandbox.down()


@pytest.fixture(scope="module")
def database(sandbox):
    # A secured Cassandra listens a moment before its first login exists.
    patiently = Retrying(stop=stop_after_delay(30), wait=wait_fixed(1), reraise=True)
    with closing(patiently(Database, sandbox.ports["cassandra"])) as database:
        yield database

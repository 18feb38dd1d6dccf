import resource
from contextlib import closing, contextmanager

import pytest
from upath import UPath

from cache_platform.errors import OutageError
from cache_platform.stores.folders import written_whole
from cache_platform.stores.spill import IdSet

NO_ROOM = r"^Cannot write to the temporary folder \(File too large\)\. Check TMPDIR\.$"


@contextmanager
def little_room():
    """The nearest to a full disk that needs no root."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_rows_with_no_room_to_wait_name_the_temporary_folder():
    with closing(IdSet()) as ids, pytest.raises(OutageError, match=NO_ROOM), little_room():
        ids.add([str(number) for number in range(300_000)])


def test_an_object_with_no_room_to_wait_is_not_published(tmp_path):
    path = UPath(f"memory://{tmp_path.name}/report.csv")
    with pytest.raises(OutageError, match=NO_ROOM), little_room(), written_whole(path) as file:
        file.write(bytes(200_000))
    assert not path.exists()

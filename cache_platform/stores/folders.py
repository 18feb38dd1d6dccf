"""The data directory and other folders, on a disk or in S3."""

import os
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from deltalake.exceptions import CommitFailedError, DeltaError
from upath import UPath

from cache_platform.errors import OutageError, PlatformError, writing_to
from cache_platform.settings import Settings, variable


class ConflictError(OutageError):
    """Two commits removed the same file, as when an updater compacts a log that is being rewritten."""


def data_dir(settings: Settings) -> UPath:
    return folder_at(settings.data_dir, variable("data_dir"))


def folder_at(address: str, named_by: str) -> UPath:
    if address.startswith("s3://"):
        if not find_spec("s3fs"):
            raise PlatformError(f"{named_by} is on S3, which needs the `cluster` extra: pip install '.[cluster]'.")
        return UPath(address, use_listings_cache=False)  # other machines write there too
    if "://" in address:
        raise PlatformError(f"{named_by} must be a folder, or a URL like s3://bucket/folder.")
    return UPath(Path(address).expanduser().resolve())


def require_data(root: UPath) -> None:
    """For work that would otherwise succeed, with nothing done, in the wrong place."""
    with storage_errors():
        if not any(path.is_dir() for path in root.glob("*")):  # the metrics file alone proves nothing
            raise PlatformError(f"Nothing has been stored in {root}. Check {variable('data_dir')}.")


def make_folder(root: UPath, *parts: str) -> UPath:
    """A folder in the data directory, which is its owner's alone: the key to the contacts in it is public."""
    folder = root.joinpath(*parts)
    if not root.protocol:
        with storage_errors():
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if root.stat().st_mode & stat.S_ISVTX:  # such as /tmp, which must not be closed to others
                raise PlatformError(f"{variable('data_dir')} is a folder that all users share. Name one of its own.")
            root.chmod(0o700)
            folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def storage_errors(within: str = "") -> Iterator[None]:
    try:
        yield
    except CommitFailedError:
        raise ConflictError("Another run changed the same table at the same moment. Run this one again.") from None
    except (OSError, DeltaError) as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
        raise OutageError(f"Cannot use the data directory ({within}{reason}). Check {variable('data_dir')}.") from None


@contextmanager
def written_whole(path: UPath) -> Iterator[IO[bytes]]:
    """The file appears complete or not at all, and only its owner can read it."""
    if path.protocol:  # closing an object's own stream would publish it, after a failure too
        with tempfile.TemporaryDirectory(prefix="cache-platform-") as folder:
            with writing_to(), (draft := Path(folder, "draft")).open("wb") as file:
                yield file
            path.fs.put_file(str(draft), path.path)
        return
    partial = path.with_name(f"{path.name[:100]}.{uuid.uuid4().hex}.part")
    try:
        partial.touch(mode=0o600)
        with partial.open("wb") as stream:
            yield stream
        to_disk(partial)
        partial.replace(path)
        to_disk(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def to_disk(*paths: UPath) -> None:
    """Wait until those of these files and folders that exist would outlive a power cut."""
    for path in paths:
        if not path.protocol:
            with suppress(FileNotFoundError):
                descriptor = os.open(str(path), os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def remove_older(paths: Iterable[UPath], before: float) -> int:
    old = [path for path in paths if path.is_file() and path.stat().st_mtime < before]
    for path in old:
        path.unlink(missing_ok=True)
    return len(old)

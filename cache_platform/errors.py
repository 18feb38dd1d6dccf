"""Failures that an operator can act on. Each message is one line, and holds no secret or personal data."""

from collections.abc import Iterator
from contextlib import contextmanager


class PlatformError(Exception):
    """Shown as it is, with no traceback."""


class OutageError(PlatformError):
    """A server did not answer. Nothing is lost: the next run goes on from where this one stopped."""


class SupersededError(PlatformError):
    """Another writer took over, or Redis went back in time, so this writer must stop."""


@contextmanager
def writing_to(place: str = "the temporary folder", setting: str = "TMPDIR") -> Iterator[None]:
    """For files outside the data directory."""
    try:
        yield
    except OSError as error:
        raise OutageError(f"Cannot write to {place} ({error.strerror}). Check {setting}.") from None

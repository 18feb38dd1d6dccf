"""Failures that an operator can act on. Each message is one line, and holds no secret or personal data."""


class PlatformError(Exception):
    """Shown as it is, with no traceback."""


class OutageError(PlatformError):
    """A server did not answer. Nothing is lost: the next run goes on from where this one stopped."""


class SupersededError(PlatformError):
    """Another writer took over, or Redis went back in time, so this writer must stop."""

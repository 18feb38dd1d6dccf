"""JSON as Java writes it. Text that was cut in the middle of an emoji keeps half of it, which msgspec refuses."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

Decoded = TypeVar("Decoded")
_ESCAPES = re.compile(rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<half>\\u[dD][89a-fA-F][0-9a-fA-F]{2})")


def leniently(decode: Callable[[Any], Decoded], text: bytes | str) -> Decoded:
    """Such a half becomes U+FFFD, and costs the rest of the document nothing."""
    try:
        return decode(text)
    except msgspec.DecodeError:
        raw = text.encode() if isinstance(text, str) else text
        if (mended := _ESCAPES.sub(lambda found: rb"\ufffd" if found["half"] else found[0], raw)) == raw:
            raise
        return decode(mended)

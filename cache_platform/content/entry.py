"""One cache entry, and how events merge into it. The result is the same in whatever order they come, however often."""

from zlib import crc32

import msgspec

from cache_platform.content.properties import Properties, typed
from cache_platform.lenient_json import leniently

Stamp = tuple[int, int]  # an event's `ets` and offset
INHERITED: Stamp = (-1, 0)  # loaded, or left by Sunbird's jobs: older than any event
NEVER: Stamp = (-2, 0)
ENVELOPE = ("identifier", "objectType")


class Stamps(msgspec.Struct, array_like=True, gc=False):
    """When each property was set. Stored beside the entry, in few bytes: most properties share `base`."""

    ticket: int = 0  # the entry's version
    checksum: int | None = None  # of the JSON that we wrote; None if the entry is deleted
    deleted: Stamp = NEVER
    base: Stamp = NEVER
    others: dict[str, Stamp] = {}  # removed properties too, so that a late event cannot bring one back


decode_stamps = msgspec.json.Decoder(Stamps).decode
decode_properties = msgspec.json.Decoder(Properties).decode
encode = msgspec.json.Encoder().encode


def checksum(document: bytes | None) -> int | None:
    return None if document is None else crc32(document)


def parsed(document: bytes | str | None) -> Properties | None:
    """None for anything but a JSON object."""
    try:
        return leniently(decode_properties, document) if document else None
    except (ValueError, RecursionError):
        return None


class Entry:
    __slots__ = ("properties", "stamps")

    def __init__(self, document: bytes | None, stamps: Stamps | None, with_dates: bool) -> None:
        self.properties, self.stamps = parsed(document), stamps or Stamps()
        if self.properties is not None and self.stamps.base <= INHERITED:
            self.stamps.base = INHERITED
            self.properties = typed(self.properties, with_dates)

    def update(self, changes: Properties, stamp: Stamp, identifier: str, kind: str | None) -> None:
        """Apply each change that is no older than the property's last. None removes the property."""
        stamps, others = self.stamps, self.stamps.others
        if stamp < stamps.deleted:
            return
        if (properties := self.properties) is None:
            properties = self.properties = dict(changes)
            stamps.base = stamp
            for name in ENVELOPE:
                if name in changes:
                    others[name] = stamp
            for name in [name for name in changes if changes[name] is None] if None in changes.values() else ():
                del properties[name]
                others[name] = stamp
        else:
            base = stamps.base
            for name, value in changes.items():
                if stamp >= (others.get(name) or (base if name in properties and name not in ENVELOPE else NEVER)):
                    if value is None:
                        properties.pop(name, None)
                    else:
                        properties[name] = value
                    if stamp != base or value is None or name in ENVELOPE:
                        others[name] = stamp
        properties.setdefault("identifier", identifier)
        if kind:
            properties.setdefault("objectType", kind)

    def delete(self, stamp: Stamp, identifier: str, kind: str) -> None:
        """Remove all that is no newer than this. What a later event set stays."""
        stamps = self.stamps
        if stamp <= stamps.deleted:
            return
        held = self.properties or {}
        stamps.deleted, before = stamp, stamps.others
        stamps.others = {name: at for name, at in before.items() if at > stamp}
        if stamps.base > stamp or stamps.others:
            kept = {
                name: value
                for name, value in held.items()
                if before.get(name, NEVER if name in ENVELOPE else stamps.base) > stamp
            }
            self.properties = {"identifier": identifier, "objectType": kind} | kept
        else:
            self.properties, stamps.base = None, NEVER

"""The content or the dial code cache in Redis. Entries are merged in Python, so each write is a compare-and-set."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from cache_platform.stores.ledger import FENCED, STATE, VERIFY, Fence, Ledger, fence_arguments, loss_token
from cache_platform.stores.redis import OURS, Command, Redis, checked, pack

STAMPS = f"{OURS}stamps"  # key -> its `Stamps`; and `OURS`, which shows that the hash is still there
KEYS_PER_WRITE = 1000
BYTES_PER_WRITE = 4 * 2**20  # Redis serves nobody else while it copies them
_EVICTED = f"number('stamped') == 1 and not redis.call('HGET', '{STAMPS}', '{OURS}')"
# Takes a `Fence`'s arguments, the last ticket seen and a loss token. Returns the last ticket, barring a loss.
_LOOK = f"""{VERIFY}
if {_EVICTED} then
  redis.call('HDEL', STATE, 'stamped')
  note_loss(ARGV[4], ARGV[5])
end
if lost_since(ARGV[4], ARGV[5]) then return superseded() end
return number('ticket')
"""


class Stored(msgspec.Struct, frozen=True, gc=False):
    """An entry as Redis holds it. No document means no key; no stamps, that we have never written it."""

    key: str
    document: bytes | None
    stamps: bytes | None


# Given an entry and the ticket of this write, returns what to store instead, or None to leave it.
Edit = Callable[[Stored, int], Stored | None]


class EntryCache:
    def __init__(self, redis: Redis) -> None:
        self.redis, self.ledger = redis, Ledger(redis)
        self._keys_per_write = 100

    def stamps_are_evicted(self) -> bool:
        return bool(self.redis.call("EVAL", f"{FENCED} return {_EVICTED}", 0))

    def note_eviction(self) -> None:
        """Make a restore due if the stamps are gone."""
        self.redis.call("EVAL", _LOOK, 0, *fence_arguments(None), 0, loss_token())

    def keys(self) -> Iterator[list[str]]:
        for keys in self.redis.keys("*"):
            yield [key for key in keys if not key.startswith(OURS)]

    def read(self, keys: Sequence[str]) -> Iterator[list[Stored]]:
        """These entries, a chunk at a time."""
        done = 0
        while chunk := keys[done : done + self._keys_per_write]:
            with self.redis.connection() as connection:
                replies = checked(connection.send(pack(_reads(chunk)), 2))
            done += len(chunk)
            yield self._stored(chunk, *replies)

    def edit(self, keys: Sequence[str], edit: Edit, fence: Fence | None = None) -> Iterator[tuple[list[Stored], int]]:
        """Edit these entries a chunk at a time, and yield what each chunk wrote, with its ticket."""
        done = 0
        while chunk := keys[done : done + self._keys_per_write]:
            if (written := self._try_edit(chunk, edit, fence)) is not None:
                done += len(chunk)
                yield written

    def _try_edit(self, keys: Sequence[str], edit: Edit, fence: Fence | None) -> tuple[list[Stored], int] | None:
        """None if another writer got in between, since every write moves the ticket."""
        seen = self.ledger.ticket_seen
        look = [("WATCH", STATE, STAMPS), ("EVAL", _LOOK, 0, *fence_arguments(fence), seen, loss_token())]
        with self.redis.connection() as connection:
            _, issued, documents, stamps = checked(connection.send(pack([*look, *_reads(keys)]), 4))
            ticket = issued + 1
            written, to_set, to_delete, stamp, unstamp = [], list[Any](), [], list[Any](), []
            for old in self._stored(keys, documents, stamps):
                if new := edit(old, ticket):
                    written.append(new)
                    if new.document is None:
                        to_delete.append(new.key)
                    elif new.document != old.document:
                        to_set += new.key, new.document
                    if new.stamps is None:
                        unstamp.append(new.key)
                    else:
                        stamp += new.key, new.stamps
            wanted = {("MSET",): to_set, ("DEL",): to_delete, ("HSET", STAMPS): stamp, ("HDEL", STAMPS): unstamp}
            writes: list[Command] = [(*command, *arguments) for command, arguments in wanted.items() if arguments]
            writes += [("HSET", STAMPS, OURS, ""), ("HSET", STATE, "stamped", 1)]
            writes += [("HINCRBY", STATE, "ticket", 1), ("HINCRBY", STATE, "batch", int(fence is not None))]
            results = checked(connection.send(pack([("MULTI",), *writes, ("EXEC",)]), len(writes) + 2))[-1]
            if results is None:
                return None
            checked(results)
        self.ledger.ticket_seen = ticket
        if fence:
            fence.batch += 1
        return written, ticket

    def _stored(self, keys: Sequence[str], documents: list[bytes | None], stamps: list[bytes | None]) -> list[Stored]:
        # Entries run from a few bytes to tens of kB, so size the next chunk by this one.
        size = sum(map(len, filter(None, documents))) // len(keys) + 1
        self._keys_per_write = min(max(BYTES_PER_WRITE // size, 10), KEYS_PER_WRITE)
        return list(map(Stored, keys, documents, stamps))


def _reads(keys: Sequence[str]) -> list[Command]:
    return [("MGET", *keys), ("HMGET", STAMPS, *keys)]

"""What a cache's Redis db knows of its own writers: counters, leases, and whether it has lost data.

It lives beside the entries, so whatever happens to them (a flush, an old snapshot, a failover) happens to it too.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain

from cache_platform.errors import PlatformError
from cache_platform.stores.redis import OURS, Redis

STATE = f"{OURS}state"
FORMAT = 1
LEASE_SECONDS = 12
TICKETS_SKIPPED = 1_000_000  # after a loss: a writer from before it may yet log rows with the next few

# Begins every script that writes entries. ARGV[1..3] are a `Fence`'s arguments, or blank for a writer with no lease.
FENCED = f"""
local STATE = '{STATE}'
local function number(field) return tonumber(redis.call('HGET', STATE, field) or 0) end
local function superseded() return redis.error_reply('SUPERSEDED') end
local function note_loss(ticket_seen, token)
  local ticket = math.max(number('ticket'), tonumber(ticket_seen)) + {TICKETS_SKIPPED}
  redis.call('HSET', STATE, 'ticket', ticket, 'skipped_to', ticket, 'restore_due', token)
end
local function lost_since(ticket_seen, token)  -- whoever noticed it first
  if number('ticket') < tonumber(ticket_seen) then note_loss(ticket_seen, token) end
  return 0 < tonumber(ticket_seen) and tonumber(ticket_seen) < number('skipped_to')
end
local function fenced_out()
  return ARGV[1] ~= '' and (redis.call('GET', ARGV[1]) ~= ARGV[2] or number('batch') ~= tonumber(ARGV[3]))
end
local function advance() if ARGV[1] ~= '' then redis.call('HINCRBY', STATE, 'batch', 1) end end
"""
VERIFY = f"{FENCED} if fenced_out() then return superseded() end"
_NOTE = f"{VERIFY} redis.call('HSET', STATE, unpack(ARGV, 4))"
_CATCH_UP = f"""{FENCED}
if number('ticket') < tonumber(ARGV[1]) or number('batch') < tonumber(ARGV[2]) then
  note_loss(ARGV[1], ARGV[3])
  redis.call('HSET', STATE, 'batch', math.max(number('batch'), tonumber(ARGV[2])))
end
redis.call('HSET', STATE, 'format', {FORMAT})
return number('ticket')
"""
_TAKE_TICKET = f"""{FENCED}
if lost_since(ARGV[1], ARGV[2]) then return superseded() end
return redis.call('HINCRBY', STATE, 'ticket', 1)
"""
_FILLED = f"""{FENCED}
if (redis.call('HGET', STATE, 'restore_due') or '') == ARGV[1] and number('ticket') >= tonumber(ARGV[2]) then
  redis.call('HDEL', STATE, 'restore_due')
  redis.call('HSET', STATE, 'filled', ARGV[2])
end
"""
_TAKE = """
if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', ARGV[2]) then return redis.call('PTTL', KEYS[1]) end
redis.call('HSET', KEYS[2], KEYS[1], ARGV[1])
"""
_RESUME = """
if redis.call('HGET', KEYS[2], KEYS[1]) ~= ARGV[1] then return redis.error_reply('SUPERSEDED') end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
"""
_RENEW = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('EXPIRE', KEYS[1], ARGV[2]) end"


class Ledger:
    def __init__(self, redis: Redis) -> None:
        self.redis = redis
        self.ticket_seen = 0  # a writer with no lease has only this to tell that Redis has gone back under it

    def state(self) -> dict[str, str]:
        flat = [item.decode() for item in self.redis.call("HGETALL", STATE)]
        state = dict(zip(flat[::2], flat[1::2], strict=True))
        if int(state.get("format", FORMAT)) > FORMAT:
            raise PlatformError(
                f"The cache at {self.redis.setting} is kept by a newer cache-platform. Upgrade this one."
            )
        return state

    def number(self, field: str) -> int:
        return int(self.state().get(field, 0))

    def take_ticket(self) -> int:
        ticket = self.ticket_seen = int(self.redis.call("EVAL", _TAKE_TICKET, 0, self.ticket_seen, loss_token()))
        return ticket

    def lost_data(self, ticket: int, batch: int) -> bool:
        """Whether Redis knows less than tables that have seen this ticket and this batch."""
        state = self.state()
        return "restore_due" in state or int(state.get("ticket", 0)) < ticket or int(state.get("batch", 0)) < batch

    def catch_up(self, ticket: int, batch: int) -> None:
        """Raise the counters to the tables' values. Having to raise one proves a loss, noted until restored."""
        self.state()
        self.ticket_seen = self.redis.call("EVAL", _CATCH_UP, 0, max(ticket, self.ticket_seen), batch, loss_token())

    def restore_is_due(self) -> bool:
        """After `catch_up`. A restore that is under way is waited for."""
        if "restore_due" not in self.state():
            return False
        with self.filling():
            return "restore_due" in self.state()

    def filling(self) -> AbstractContextManager[None]:
        """One whole table is written at a time."""
        return Lease(self.redis, "fill").awaited()

    def is_filling(self) -> bool:
        return Lease(self.redis, "fill").is_held()

    def rewriting(self) -> "Lease":
        """The right to replace files of this cache's tables. Else a slow rewrite would keep losing to compaction."""
        return Lease(self.redis, "rewrite")

    @contextmanager
    def whole_after(self, ticket: int) -> Iterator[None]:
        """Around writing a whole table to the cache. A second loss meanwhile leaves the restore due."""
        due = self.state().get("restore_due", "")
        yield
        self.redis.call("EVAL", _FILLED, 0, due, ticket)


class Lease:
    """The right to do one kind of work. It expires by itself, so a killed holder is soon replaced."""

    def __init__(self, redis: Redis, name: str, token: str | None = None) -> None:
        self.redis, self.name, self.key = redis, name, f"{OURS}lease:{name}"
        self.token = token or secrets.token_hex(16)

    def is_held(self) -> bool:
        return bool(self.redis.call("EXISTS", self.key))

    def take(self) -> bool:
        """Take the lease, outwaiting a dead holder. False as soon as the holder shows that it is alive."""
        before = None
        while (left := self._run(_TAKE, LEASE_SECONDS)) is not None:
            if before is not None and left > before:
                return False
            before = left
            time.sleep(0.2)
        return True

    def resume(self) -> None:
        """Hold the lease again in a later step, unless somebody else has had it since."""
        self._run(_RESUME, LEASE_SECONDS)

    def release(self) -> None:
        with suppress(PlatformError):  # if Redis is away, the lease just expires
            self._run(_RENEW, 0)

    @contextmanager
    def kept(self, release: bool = True) -> Iterator[None]:
        """Renew the lease while the block runs. A failure always releases it."""
        stop = threading.Event()

        def renew() -> None:
            while not stop.wait(LEASE_SECONDS / 6):
                with suppress(PlatformError):  # the holder's own next write finds out
                    self._run(_RENEW, LEASE_SECONDS)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        except BaseException:
            release = True
            raise
        finally:
            stop.set()
            if release:
                self.release()

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """Hold the lease for the block, after whoever has it now."""
        while not self.take():
            pass
        with self.kept():
            yield

    def _run(self, script: str, seconds: int) -> int | None:
        left: int | None = self.redis.call("EVAL", script, 2, self.key, STATE, self.token, seconds)
        return left


@dataclass
class Fence:
    """An updater's proof that it is still the one writer, and that Redis has not gone back in time."""

    lease: Lease
    batch: int

    def note(self, **fields: str | int) -> None:
        """Set fields of the state, unless superseded."""
        self.lease.redis.call("EVAL", _NOTE, 0, *fence_arguments(self), *chain(*fields.items()))

    def verify(self) -> None:
        self.lease.redis.call("EVAL", VERIFY, 0, *fence_arguments(self))


def loss_token() -> str:
    """Tells one loss from the next, so that a restore clears only the one that it began after."""
    return secrets.token_hex(8)


def fence_arguments(fence: Fence | None) -> tuple[str, str, int]:
    return (fence.lease.key, fence.lease.token, fence.batch) if fence else ("", "", 0)

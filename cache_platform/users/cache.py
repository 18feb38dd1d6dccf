"""The user cache in Redis: reading it, and writing it so that newer always wins and no reader sees half a user."""

import threading
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from operator import or_
from typing import NamedTuple

import polars as pl

from cache_platform.stores.ledger import FENCED, STATE, VERIFY, Fence, Ledger, fence_arguments
from cache_platform.stores.redis import (
    KEYS_PER_CALL,
    OURS,
    Command,
    Connection,
    Redis,
    checked,
    chunks,
    is_wrong_type,
    pack,
)
from cache_platform.users import hashes
from cache_platform.users.app_values import APP, REMOVED, AppValues
from cache_platform.users.fields import APP_FIELDS, CACHED
from cache_platform.users.hashes import KEY_PREFIX
from cache_platform.users.rules import is_deleted

USERS_PER_WRITE = 64  # Redis serves nobody else meanwhile, and takes a sixth more CPU for each user at twice as many
_ENCODED_AT_ONCE = 10_000  # users; in Redis's wire format they take over 1 kB each
_COMPARED_AT_ONCE = 500  # users; one that differs has them all parsed
_TRIED = 50  # users, to tell whether most hashes are right
TOUCHED = f"{OURS}touched"  # id -> ticket, for users written since the last rebuild
REMOVALS_REMEMBERED = 14 * 86_400  # seconds
STAGE = f"{OURS}stage:"  # exists only inside a transaction
WRITTEN_FROM = (*CACHED, "framework_other", "ticket", "gone")  # the columns of `UPDATE` that a write needs

Hash = dict[str, str]
_PROFILE_FIELDS = ", ".join(f"{name} = true" for name in (*CACHED, hashes.RETIRED) if name not in APP_FIELDS)

# Each user's new hash is built aside by a plain HSET, which is far cheaper than passing its fields through Lua.
# This script then decides, user by user, whether it replaces the live one. ARGV[4..]: id, ticket and kind of each.
_SWAP = f"""{VERIFY}
local floor, issued = number('floor'), number('ticket')
for i = 5, #ARGV, 3 do
  if tonumber(ARGV[i]) > issued then return superseded() end
  if tonumber(ARGV[i]) < floor then return false end
end
local PROFILE = {{{_PROFILE_FIELDS}}}
local function of_framework(field) return string.find(field, '^{hashes.FRAMEWORK_PREFIX}') end
local removed = {{}}
for i = 4, #ARGV, 3 do
  local id, ticket, kind = ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 2]
  local key, staged = '{KEY_PREFIX}' .. id, '{STAGE}' .. id
  if ticket >= tonumber(redis.call('ZSCORE', '{TOUCHED}', id) or 0) then
    if ticket > floor then redis.call('ZADD', '{TOUCHED}', ARGV[i + 1], id) end
    local fields = kind == 'deleted' and {{}} or redis.pcall('HKEYS', key)  -- a key of another type has none
    if kind == 'gone' then
      local guest = #fields > 0
      for _, field in ipairs(fields) do
        guest = guest and not ((PROFILE[field] or of_framework(field)) and redis.call('HGET', key, field) ~= '')
      end
      if not guest then
        redis.call('DEL', key)
        redis.call('HDEL', '{APP}', 'userlogintype:' .. id, 'usersignintype:' .. id)
        if #fields > 0 then redis.call('SET', '{REMOVED}' .. id, '', 'EX', {REMOVALS_REMEMBERED}) end
        removed[#removed + 1] = id
      end
    else
      for n = 1, #fields do  -- the login type and other writers' fields stay
        local field = fields[n]
        if not (PROFILE[field] or field == 'usersignintype' or of_framework(field)) then
          redis.call('HSET', staged, field, redis.call('HGET', key, field))
        end
      end
      local signup = kind == 'rootless' and redis.call('HGET', '{APP}', 'usersignintype:' .. id)
      if signup then redis.call('HSET', staged, 'usersignintype', string.match(signup, ' (.*)')) end
      redis.call('RENAME', staged, key)
    end
  end
end
advance()
return removed
"""
# Trims a little at a time, and returns how much.
_RAISE_FLOOR = f"""{FENCED}
if number('ticket') < tonumber(ARGV[1]) then return superseded() end
if number('floor') < tonumber(ARGV[1]) then redis.call('HSET', STATE, 'floor', ARGV[1]) end
local stale = math.min(redis.call('ZCOUNT', '{TOUCHED}', '-inf', ARGV[1]), 10000)
if stale > 0 then redis.call('ZREMRANGEBYRANK', '{TOUCHED}', 0, stale - 1) end
return stale
"""
_kind = (
    pl.when("gone")
    .then(pl.lit("gone"))
    .when(is_deleted)
    .then(pl.lit("deleted"))
    .when(pl.col("rootorgid").is_null())
    .then(pl.lit("rootless"))
    .otherwise(pl.lit("profile"))
)


class BelowFloorError(Exception):
    """A rebuild with a later ticket has been published, so these rows must be read again."""


class _Chunk(NamedTuple):
    """One transaction's users. Plain lists, since polars would wait longer for its threads than it works on so few."""

    userid: list[bytes]
    ticket: list[int]
    kind: list[str]
    size: list[int]  # in fields
    pairs: list[bytes]

    def swap(self, connection: Connection, fence: Fence | None) -> list[str]:
        staged, decisions = self.keys(STAGE), chain(*zip(self.userid, self.ticket, self.kind, strict=True))
        swap = ("EVAL", _SWAP, 0, *fence_arguments(fence), *decisions)
        replies = connection.send(self.transaction(staged, swap, ("DEL", *staged)), len(staged) + 4)
        if (removed := checked(checked(replies)[-1])[-2]) is None:
            raise BelowFloorError
        if fence:
            fence.batch += 1
        return [user.decode() for user in removed]

    def keys(self, prefix: str) -> list[bytes]:
        return list(map(prefix.encode().__add__, self.userid))

    def transaction(self, keys: list[bytes], *then: Command) -> bytes:
        hsets = hashes.hset_commands(keys, self.size, self.pairs)
        return b"".join([pack([("MULTI",)]), *hsets, pack([*then, ("EXEC",)])])


def _chunks(encoded: pl.DataFrame) -> Iterator[_Chunk]:
    # Listing a whole column would hold the GIL while Redis waits for the other threads.
    columns = encoded[_Chunk._fields].get_columns()
    for start in range(0, len(encoded), USERS_PER_WRITE):
        yield _Chunk(*(column.slice(start, USERS_PER_WRITE).to_list() for column in columns))


def _write_while_vacant(connection: Connection, encoded: pl.DataFrame) -> int:
    """The short way, for a first fill or a restore: where nothing exists, there is nothing to keep or lose to.

    Returns how many rows it wrote. Each transaction travels with the look at the next one's keys.
    """
    ticket, written = encoded["ticket"][0], 0
    transaction, users, replies = b"", 0, 0
    for chunk in chain(_chunks(encoded), [_Chunk([], [], [], [], [])]):
        keys = chunk.keys(KEY_PREFIX)
        look = pack([("WATCH", STATE, TOUCHED), ("HGET", STATE, "floor"), ("EXISTS", TOUCHED, *keys)])
        *answers, _, floor, existing = checked(connection.send(transaction + look, replies + 3))
        if answers and answers[-1] is None:  # another writer came between the look and the transaction
            break
        written += users
        if existing or int(floor or 0) != ticket:
            break
        transaction, users, replies = chunk.transaction(keys), len(keys), len(keys) + 2
    connection.send(pack([("UNWATCH",)]), 1)
    return written


class UserCache:
    def __init__(self, redis: Redis) -> None:
        self.redis, self.ledger = redis, Ledger(redis)
        self.app = AppValues(self.ledger)
        # A fill's threads fall into step, and Redis would stand idle while they all encoded at once.
        self._encoding = threading.Lock()

    def raise_floor(self, ticket: int) -> None:
        while self.redis.call("EVAL", _RAISE_FLOOR, 0, ticket):
            pass

    def write(self, updates: pl.DataFrame, fence: Fence | None = None) -> list[str]:
        """Write `UPDATE` rows, each unless a later ticket has. Returns the gone users who now have no hash."""
        return [user for some in updates.iter_slices(_ENCODED_AT_ONCE) for user in self._write(some, fence)]

    def fill(self, updates: pl.DataFrame) -> None:
        """`write`, for a table's rows. Hashes that are right already are left alone, which spares Redis's replicas."""
        # Other rows need a decision, or have more fields than are compared, or a ticket that the cache must learn.
        plain = ~pl.col("gone") & (pl.col("ticket") == self.ledger.number("floor"))
        plain &= pl.col("rootorgid").is_not_null() & pl.col("framework_other").is_null()
        tried = updates.head(_TRIED).filter(plain)
        if len(list(self.unlike(tried))) <= len(tried) // 4:  # else comparing would cost more than it saves
            updates = updates.filter(~plain | pl.col("userid").is_in(list(self.unlike(updates.filter(plain)))))
        self.write(updates)

    def ids(self) -> Iterator[list[str]]:
        for keys in self.redis.keys(f"{KEY_PREFIX}*"):
            yield [key.removeprefix(KEY_PREFIX) for key in keys]

    def random_ids(self, most: int) -> list[str]:
        return [key.removeprefix(KEY_PREFIX) for key in self.redis.random_keys(most) if key.startswith(KEY_PREFIX)]

    def replies(self, ids: Sequence[str]) -> list[list[bytes] | None]:
        """Each user's fields and values as Redis sends them. None for a key that is not a hash."""
        return list(self._ask("HGETALL", ids))

    def unlike(self, users: pl.DataFrame) -> Iterator[str]:
        """Those of these users whose hash is not byte for byte their `CACHED` fields."""
        for some in users.iter_slices(_ENCODED_AT_ONCE):
            with self._encoding:
                columns = some["userid"], hashes.readback_replies(some)
            for start in range(0, len(some), _COMPARED_AT_ONCE):
                ids, replies = (column.slice(start, _COMPARED_AT_ONCE).to_list() for column in columns)
                commands = hashes.readback_commands([(KEY_PREFIX + user).encode() for user in ids])
                with self.redis.connection() as connection:
                    surprises = connection.surprises(commands, b"".join(replies), 2 * len(ids))
                yield from compress(ids, map(or_, surprises[::2], surprises[1::2]))

    def read(self, ids: Sequence[str]) -> dict[str, Hash]:
        """The hashes of those users who have one."""
        return {user: as_hash(reply) for user, reply in zip(ids, self.replies(ids), strict=True) if reply}

    def profiles(self, ids: Sequence[str]) -> dict[str, Hash]:
        return {user: fields for user, fields in self.read(ids).items() if not hashes.is_guest(fields)}

    def users(self, ids: Sequence[str], only: Sequence[str] = ()) -> pl.DataFrame:
        """Profiles as `USER` rows; or `only` some fields of each hash, which is several times quicker."""
        return hashes.users_of(dict(self.fields(ids, only)) if only else self.profiles(ids))

    def fields(self, ids: Sequence[str], names: Sequence[str]) -> Iterator[tuple[str, Hash]]:
        """Each of these users, with those of these fields that have a value."""
        for user, reply in zip(ids, self._ask("HMGET", ids, *names), strict=True):
            pairs = () if reply is None else zip(names, reply, strict=True)
            yield user, {name: text.decode(errors="replace") for name, text in pairs if text}

    def _ask(self, command: str, ids: Sequence[str], *arguments: str) -> Iterator[list[bytes] | None]:
        """This command's reply for each user's key. None for a key that is not a hash."""
        for chunk in chunks(ids, KEYS_PER_CALL):
            for reply in self.redis.many([(command, KEY_PREFIX + user, *arguments) for user in chunk]):
                yield None if is_wrong_type(reply) else reply

    def _write(self, updates: pl.DataFrame, fence: Fence | None) -> list[str]:
        with self._encoding:
            encoded = updates.select(pl.col("userid").cast(pl.Binary), "ticket", kind=_kind)
            encoded = encoded.hstack(hashes.hset_arguments(updates))
        removed: list[str] = []
        # Rows that need no decision stay together, so that one odd row does not cost its neighbours the short way.
        ordinary = pl.col("kind").is_in(["profile", "deleted"]) & (pl.col("ticket") == pl.col("ticket").min())
        with self.redis.connection() as connection:
            for (may_be_vacant,), part in encoded.group_by(ordinary):
                written = _write_while_vacant(connection, part) if may_be_vacant and not fence else 0
                for chunk in _chunks(part[written:]):
                    removed += chunk.swap(connection, fence)
        return removed


def as_hash(reply: list[bytes]) -> Hash:
    texts = [item.decode(errors="replace") for item in reply]
    return dict(zip(texts[::2], texts[1::2], strict=True))

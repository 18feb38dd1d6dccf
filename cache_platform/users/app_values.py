"""What only the app can tell of a user, in Redis. The event's time orders these values, and not a ticket."""

from collections.abc import Sequence
from itertools import chain, compress, product

import polars as pl

from cache_platform.stores.ledger import VERIFY, Fence, Ledger, fence_arguments
from cache_platform.stores.redis import KEYS_PER_CALL, OURS, chunks
from cache_platform.stores.ring import tokens
from cache_platform.users import hashes
from cache_platform.users.fields import APP_FIELDS, APP_VALUE, DELETED
from cache_platform.users.hashes import KEY_PREFIX
from cache_platform.users.tables import stamped

APP = f"{OURS}app"  # "<field>:<id>" -> "<ets> <value>", the newest that the app has said
REMOVED = f"{OURS}removed:"  # one key for each user who was removed lately
_NOBODY = APP_VALUE.to_frame()

Said = tuple[str, str, int, str]  # user, field, ets and value

# ARGV[4..]: id, field, ets and value of each thing that the app said. Returns the users who were removed lately:
# a replay, a restore or a phone that syncs late would bring them back as guests.
_SAY = f"""{VERIFY}
local refused = {{}}
for i = 4, #ARGV, 4 do
  local key, field, slot = '{KEY_PREFIX}' .. ARGV[i], ARGV[i + 1], ARGV[i + 1] .. ':' .. ARGV[i]
  local held = redis.call('HGET', '{APP}', slot)
  if not held and redis.call('EXISTS', '{REMOVED}' .. ARGV[i]) == 1 and redis.call('EXISTS', key) == 0 then
    refused[#refused + 1] = ARGV[i]
  elseif not held or tonumber(string.match(held, '^%S+')) <= tonumber(ARGV[i + 2]) then
    redis.call('HSET', '{APP}', slot, ARGV[i + 2] .. ' ' .. ARGV[i + 3])
    local user = redis.pcall('HMGET', key, 'status', 'rootorgid')
    if user.err then redis.call('DEL', key) end
    if tonumber(user[1] or 0) ~= {DELETED} and (field == 'userlogintype' or (user[2] or '') == '') then
      redis.call('HSET', key, field, ARGV[i + 3])
    end
  end
end
advance()
return refused
"""


class AppValues:
    def __init__(self, ledger: Ledger) -> None:
        self._redis, self._ledger = ledger.redis, ledger

    def write(self, values: pl.DataFrame, fence: Fence | None = None) -> list[str]:
        """Write `APP_VALUE` rows in order, each unless the app has said something later. Returns the users refused."""
        rows, refused = values.select("userid", "field", "ets", hashes.escaped(pl.col("value"))), set[bytes]()
        for chunk in rows.iter_slices(KEYS_PER_CALL):
            refused.update(self._redis.call("EVAL", _SAY, 0, *fence_arguments(fence), *chain(*chunk.rows())))
            if fence:
                fence.batch += 1
        return [user.decode() for user in refused]

    def read(self, ids: Sequence[str]) -> list[Said]:
        """The newest that the app has said of these users, as far as Redis has heard."""
        said = []
        for chunk in chunks(list(product(ids, APP_FIELDS)), KEYS_PER_CALL):
            slots = self._redis.call("HMGET", APP, *(f"{field}:{user}" for user, field in chunk))
            for (user, field), slot in compress(zip(chunk, slots, strict=True), slots):
                ets, _, text = slot.decode().partition(" ")
                said.append((user, field, int(ets), hashes.unescaped(text)))
        return said

    def forgetting(self, removed: Sequence[str]) -> pl.DataFrame:
        """Rows for the app's table. Their ticket is a new one: a removal takes all that the app has said by then."""
        return stamped(removed, self._ledger.take_ticket(), APP_VALUE) if removed else _NOBODY

    def rows(self, said: Sequence[Said]) -> pl.DataFrame:
        values = pl.DataFrame(said, {c: APP_VALUE[c] for c in ("userid", "field", "ets", "value")}, orient="row")
        values = values.with_columns(tokens(values["userid"]), ticket=pl.lit(self._ledger.take_ticket(), pl.Int64))
        return values.select(APP_VALUE.names())

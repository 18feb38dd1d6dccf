"""Ties a data directory to its Redis, so that one deployment's tables are never restored into another's cache."""

import json
import secrets

from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.settings import variable
from cache_platform.stores.delta import make_folder, storage_errors, write_whole
from cache_platform.stores.ledger import STATE
from cache_platform.stores.redis import OURS, Redis


def pair(root: UPath, cache: str, redis: Redis) -> None:
    """A Redis is ours if it has our mark. Without any mark it must be where ours was, or empty, as after a loss."""
    file = root / f"{cache}_redis.json"
    with storage_errors():
        known = json.loads(file.read_text()) if file.exists() else None
    mark = redis.call("HGET", STATE, "pair")
    if known and mark != known["mark"].encode():
        in_use = any(not key.startswith(OURS) for keys in redis.keys("*") for key in keys)
        if in_use and (mark or known["address"] != redis.address):
            raise PlatformError(
                f"The tables in {root} are of the cache at {known['address']}, and {redis.setting} names another."
                f" Give each deployment its own {variable('data_dir')}."
            )
        redis.call("HSET", STATE, "pair", known["mark"])
    elif not mark:
        redis.call("HSETNX", STATE, "pair", secrets.token_hex(8))
    now = {"mark": redis.call("HGET", STATE, "pair").decode(), "address": redis.address}
    if now != known:
        with storage_errors():
            write_whole(make_folder(root) / file.name, json.dumps(now).encode())

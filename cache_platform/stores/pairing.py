"""Ties a data directory to its Redis, so that one deployment's tables are never restored into another's cache."""

import json
import secrets

from upath import UPath

from cache_platform.errors import PlatformError
from cache_platform.settings import variable
from cache_platform.stores.folders import make_folder, storage_errors, written_whole
from cache_platform.stores.ledger import STATE
from cache_platform.stores.redis import OURS, Redis


def verify_pair(root: UPath, cache: str, redis: Redis) -> tuple[dict[str, str] | None, bytes | None]:
    """Refuse another deployment's Redis. Returns what the data directory knows of its own, and this one's mark.

    A Redis is ours if it has our mark. Without any mark it must be where ours was, or empty, as after a loss.
    """
    with storage_errors():
        known = json.loads(file.read_text()) if (file := _file(root, cache)).exists() else None
    mark = redis.call("HGET", STATE, "pair")
    if known and mark != known["mark"].encode():
        in_use = any(not key.startswith(OURS) for keys in redis.keys("*") for key in keys)
        if in_use and (mark or known["address"] != redis.address):
            raise PlatformError(
                f"The tables in {root} are of the cache at {known['address']}, and {redis.setting} names another."
                f" Give each deployment its own {variable('data_dir')}; if that first address was a mistake,"
                " move the folder aside."
            )
    return known, mark


def pair(root: UPath, cache: str, redis: Redis) -> None:
    known, mark = verify_pair(root, cache, redis)
    if known and mark != known["mark"].encode():
        redis.call("HSET", STATE, "pair", known["mark"])
    elif not mark:
        redis.call("HSETNX", STATE, "pair", secrets.token_hex(8))
    now = {"mark": redis.call("HGET", STATE, "pair").decode(), "address": redis.address}
    if now != known:
        with storage_errors(), written_whole(_file(make_folder(root), cache)) as file:
            file.write(json.dumps(now).encode())


def _file(root: UPath, cache: str) -> UPath:
    return root / f"{cache}_redis.json"

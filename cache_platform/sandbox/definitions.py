"""The definitions as the demo loads them: with every schedule and sensor on."""

from cache_platform.definitions import build_defs

defs = build_defs(running=True)

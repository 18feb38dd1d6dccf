"""Sunbird's user, content and dial code caches and its exhaust reports, as one Dagster project."""

import os

# By default polars gives freed memory back within a second, and faulting it in again costs a tenth of a scan's CPU.
# Its allocator reads this when polars is imported.
os.environ.setdefault("_RJEM_MALLOC_CONF", f"dirty_decay_ms:5000,muzzy_decay_ms:0,narenas:{os.cpu_count() or 1}")

"""Sunbird's user, content and dial code caches and its exhaust reports, as one Dagster project."""

import os

# polars reads both of these when it is imported.
# It would start a thread for each core of a large node, and cutting our small pieces that fine wastes CPU and memory.
_THREADS = min(os.cpu_count() or 1, 8)
os.environ.setdefault("POLARS_MAX_THREADS", str(_THREADS))
# It would give freed memory back within a second, and faulting that in again costs a tenth of a scan's CPU.
os.environ.setdefault("_RJEM_MALLOC_CONF", f"dirty_decay_ms:5000,muzzy_decay_ms:0,narenas:{_THREADS}")

"""A cap on a rate, shared by threads or coroutines."""

import threading
import time


class Throttle:
    def __init__(self, per_second: float | None) -> None:
        self._seconds_each = 1 / per_second if per_second else 0.0
        self._free_at = 0.0
        self._lock = threading.Lock()

    def wait_for(self, amount: int) -> float:
        """Book this amount, and return how many seconds to wait until it is paid for."""
        with self._lock:
            now = time.monotonic()
            self._free_at = max(self._free_at, now) + amount * self._seconds_each
            return self._free_at - now

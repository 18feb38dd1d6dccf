"""Fetches the dial codes that content names and the cache lacks. It works on a thread, so content never waits."""

import time
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future
from threading import Event

from cache_platform.content.entry import INHERITED, encode, parsed
from cache_platform.content.events import Change
from cache_platform.content.properties import Properties, in_readers_spelling, typed
from cache_platform.content.store import EntryStore
from cache_platform.parallel import is_done_by, thread_pool
from cache_platform.stores.http import Api, CallFailedError, path_segment
from cache_platform.stores.ledger import Fence
from cache_platform.stores.redis import OURS

WANTED = f"{OURS}wanted"  # codes yet to be fetched; in Redis, so that they outlive the run
CODES_AT_ONCE = 2000
RETRY_SECONDS = 30
Answers = dict[str, Properties | CallFailedError | None]  # by code; None if there is no such code


class DialcodeLookup:
    def __init__(self, store: EntryStore) -> None:
        self._store, self._redis, settings = store, store.cache.redis, store.connections.settings
        login = {"Authorization": f"Bearer {settings.need('dialcode_api_token')}"}
        self._api = store.connections.owning(Api(settings, "dialcode_api_url", _interpret, login))
        self._closed = Event()
        self._thread = thread_pool(1, self._closed)
        self._asked: Future[Answers] | None = None
        self._retry_at = 0.0

    def close(self) -> None:
        self._closed.set()  # after a failure or Ctrl-C; the codes stay wanted
        self._thread.shutdown()

    def want(self, codes: Collection[str]) -> None:
        if lacking := self._redis.absent(list(codes)):
            self._redis.call("SADD", WANTED, *lacking)

    def has_work_left(self) -> bool:
        return bool(self._redis.call("EXISTS", WANTED))

    def is_asking(self) -> bool:
        return self._asked is not None

    def settle(self, fence: Fence, seconds: float) -> Counter[str]:
        """Store the answers that come within this time, and ask for more."""
        counts, deadline = Counter[str](), time.monotonic() + seconds
        while not self._asked or is_done_by(self._asked, deadline):
            answers, self._asked = self._asked.result() if self._asked else {}, None
            if not answers and (self._is_resting() or not self.has_work_left()):
                break
            counts.update(self._merge(answers, fence))
            self._asked = self._thread.submit(self._log_and_ask, answers)
        return counts

    def ask(self, codes: list[str]) -> Answers:
        paths = {path_segment(code): code for code in codes}
        return {paths[path]: answer for path, answer in self._api.get(list(paths), attempts=1, timeout=5).items()}

    def _is_resting(self) -> bool:
        return time.monotonic() < self._retry_at

    def _merge(self, answers: Answers, fence: Fence) -> Counter[str]:
        found = {code: answer for code, answer in answers.items() if isinstance(answer, dict)}
        self._store.merge({code: [Change(encode(a), INHERITED, code, None)] for code, a in found.items()}, fence)
        if failed := sum(isinstance(answer, CallFailedError) for answer in answers.values()):
            self._retry_at = time.monotonic() + RETRY_SECONDS
        counts = {"fetched": len(found), "unknown": len(answers) - len(found) - failed, "to_try_again": failed}
        return Counter({f"dialcodes/{name}": count for name, count in counts.items()})

    def _log_and_ask(self, merged: Answers) -> Answers:
        """A code stays wanted until the log has it."""
        if done := [code for code, answer in merged.items() if not isinstance(answer, CallFailedError)]:
            self._store.flush()
            self._redis.call("SREM", WANTED, *done)
        codes = [] if self._is_resting() else self._redis.call("SRANDMEMBER", WANTED, CODES_AT_ONCE)
        return self.ask([code.decode() for code in codes])


def _interpret(status: int, body: bytes) -> Properties | None:
    envelope = parsed(body) or {}
    if status == 404 and "responseCode" in envelope:  # else it is a gateway that knows no such path
        return None
    result = envelope.get("result")
    if status == 200 and isinstance(result, dict) and isinstance(dialcode := result.get("dialcode"), dict):
        return typed(in_readers_spelling(dialcode), with_dates=False)
    raise CallFailedError(f"HTTP {status}")

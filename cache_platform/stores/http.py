"""Many GETs of JSON at once, on pooled connections, with a cap and with retries."""

import asyncio
import ssl
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Generic, TypeVar
from urllib.parse import quote

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential, wait_random
from yarl import URL

from cache_platform.errors import PlatformError
from cache_platform.parallel import is_abandoned
from cache_platform.settings import Settings, variable
from cache_platform.stores.throttle import Throttle

Answer = TypeVar("Answer")
TIMEOUT_SECONDS = 10


class CallFailedError(Exception):
    """No usable answer. The message says why, and never quotes the body."""


class Api(Generic[Answer]):
    """`interpret` makes an answer of a status and a body, or raises `CallFailedError`."""

    def __init__(
        self,
        settings: Settings,
        setting: str,
        interpret: Callable[[int, bytes], Answer],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        import aiohttp  # slow to import, and most runs call no API

        try:
            base = URL(settings.need(setting))
        except ValueError:
            base = URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise PlatformError(f"{variable(setting)} is not a URL like http://host:9000.")
        self._prefix = f"{str(base).rstrip('/')}/"
        self._interpret, self._concurrency = interpret, settings.api_concurrency
        self._throttle = Throttle(settings.api_calls_per_second)
        tls = ssl.create_default_context(cafile=settings.tls_ca_file) if base.scheme == "https" else True

        async def connect() -> aiohttp.ClientSession:
            return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=tls), headers=headers)

        self._loop = asyncio.new_event_loop()
        self._session = self._loop.run_until_complete(connect())

    def close(self) -> None:
        self._loop.run_until_complete(self._session.close())
        self._loop.close()

    def get(
        self, paths: Sequence[str], attempts: int = 3, timeout: float = TIMEOUT_SECONDS
    ) -> dict[str, Answer | CallFailedError]:
        """Answers by path, which must be percent-encoded. A run of failures ends it early, with paths unanswered."""
        answers: dict[str, Answer | CallFailedError] = {}
        waiting, failures_in_a_row = iter(paths), 0
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(CallFailedError),
            stop=stop_after_attempt(attempts),
            wait=wait_exponential(0.2) + wait_random(0, 0.2),
            reraise=True,
        )

        async def call(path: str) -> Answer:
            try:  # tenacity would add a third to the cost of each call, so it sees only those that fail
                return await self._call(path, timeout)
            except CallFailedError as first:
                failure = first
            async for attempt in retrying.copy():
                with attempt:
                    if attempt.retry_state.attempt_number == 1:
                        raise failure
                    answer = await self._call(path, timeout)
            return answer

        async def work() -> None:
            nonlocal failures_in_a_row
            for path in waiting:
                try:
                    answers[path], failures_in_a_row = await call(path), 0
                except CallFailedError as error:
                    answers[path], failures_in_a_row = error, failures_in_a_row + 1
                if failures_in_a_row >= 8:
                    return

        async def all_workers() -> None:
            workers = asyncio.gather(*(work() for _ in range(min(self._concurrency, len(paths)))))
            while not workers.done():
                if is_abandoned():
                    workers.cancel()
                await asyncio.wait([workers], timeout=0.1)
            if isinstance(workers.exception(), asyncio.CancelledError):
                raise CancelledError
            await workers

        self._loop.run_until_complete(all_workers())
        return answers

    async def _call(self, path: str, timeout: float) -> Answer:
        import aiohttp

        if wait := self._throttle.wait_for(1):
            await asyncio.sleep(wait)
        url = URL(self._prefix + path, encoded=True)
        try:
            async with self._session.get(url, allow_redirects=False, timeout=aiohttp.ClientTimeout(timeout)) as reply:
                return self._interpret(reply.status, await reply.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise CallFailedError(type(error).__name__) from None


def path_segment(text: str) -> str:
    """Text as one segment of a path, whatever it holds. Dots too are encoded, since `..` would climb."""
    return quote(text, safe="").replace(".", "%2E")

"""Stands in for Sunbird's User Read API and dial code API. `PUT /behaviour` sets its delay and its failures."""

import asyncio
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import requests
from aiohttp import web

from cache_platform.sandbox.api_users import Json, UserRows
from cache_platform.sandbox.control import DIALCODE_TOKEN
from cache_platform.sandbox.servers import HOST

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@dataclass
class Behaviour:
    delay_ms: int = 0
    failure_rate: float = 0
    failure_status: int = 503
    failing_ids: list[str] = field(default_factory=list)
    keyspace: str = "sunbird"
    one_answer: bool = False  # the first user read stands for all, so that a benchmark does not time the stand-in
    encrypted_contacts: bool = True  # releases before 3.8 leave `encEmail` and `encPhone` out


def set_behaviour(url: str, **behaviour: Any) -> dict[str, int]:
    """Replace the behaviour. Returns the calls made, and the most at once, since it was last set."""
    reply = requests.put(f"{url}/behaviour", json=behaviour, timeout=10)
    reply.raise_for_status()
    return dict(reply.json())


class StandIn:
    def __init__(self, cassandra_port: int) -> None:
        self._rows, self._behaviour, self._seen = UserRows(cassandra_port), Behaviour(), Counter[str]()
        self._kept: Json | None = None

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_put("/behaviour", self._set_behaviour)
        app.router.add_get("/private/user/v1/read/{id}", self._behaving(self._user))
        app.router.add_get("/dialcode/v3/read/{id}", self._behaving(self._dialcode))
        return app

    async def _set_behaviour(self, request: web.Request) -> web.Response:
        self._behaviour, self._kept = Behaviour(**await request.json()), None
        seen, self._seen = self._seen, Counter()
        return web.json_response({name: seen[name] for name in ("calls", "most_at_once")})

    def _behaving(self, handler: Handler) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            behaviour, seen, began = self._behaviour, self._seen, time.monotonic()
            seen.update(calls=1, at_once=1)
            seen["most_at_once"] = max(seen["most_at_once"], seen["at_once"])
            try:
                if random.random() < behaviour.failure_rate or request.match_info["id"] in behaviour.failing_ids:
                    return web.Response(status=behaviour.failure_status, text="<html>Something went wrong</html>")
                return await handler(request)
            finally:
                await asyncio.sleep(max(began + behaviour.delay_ms / 1000 - time.monotonic(), 0))
                seen["at_once"] -= 1

        return handle

    async def _user(self, request: web.Request) -> web.Response:
        with_school = "organisations" in request.query.get("fields", "")
        user = self._kept or await self._rows.answer(self._behaviour.keyspace, request.match_info["id"], with_school)
        if user is None:
            return _envelope(404, "RESOURCE_NOT_FOUND", "USER_NOT_FOUND")
        if user["isDeleted"] or user["status"] in (0, 2):
            return _envelope(400, "CLIENT_ERROR", "USER_ACCOUNT_BLOCKED")
        if self._behaviour.one_answer:
            self._kept = user
        if not self._behaviour.encrypted_contacts:
            del user["encEmail"], user["encPhone"]
        return _envelope(200, "OK", result={"response": user})

    async def _dialcode(self, request: web.Request) -> web.Response:
        """It knows every code that does not start with X."""
        if request.headers.get("Authorization") != f"Bearer {DIALCODE_TOKEN}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        if (code := request.match_info["id"]).startswith("X"):
            return _envelope(404, "RESOURCE_NOT_FOUND", "ERR_DIALCODE_INFO")
        dialcode = {"identifier": code, "channel": "0127000000000000000", "publisher": None, "status": "Draft"}
        dialcode |= {"batchCode": "batch-2", "generatedOn": "2024-02-12T01:16:07.750", "publishedOn": None}
        return _envelope(200, "OK", result={"dialcode": dialcode})


def _envelope(status: int, code: str, error: str | None = None, result: Json | None = None) -> web.Response:
    body = {"params": {"err": error}, "responseCode": code, "result": result or {}}
    return web.Response(status=status, text=json.dumps(body), content_type="application/json")


if __name__ == "__main__":
    port, cassandra_port = map(int, sys.argv[1:])
    web.run_app(
        StandIn(cassandra_port).application(), host=HOST, port=port, access_log=None, print=None, shutdown_timeout=1
    )

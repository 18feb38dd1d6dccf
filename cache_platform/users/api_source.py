"""Users from Sunbird's User Read API: asking, and telling its outages from a user's own trouble."""

import threading
import uuid
from collections.abc import Collection, Sequence
from enum import Enum

import msgspec
import polars as pl
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from cache_platform.errors import OutageError
from cache_platform.lenient_json import leniently
from cache_platform.parallel import ahead, pause
from cache_platform.settings import variable
from cache_platform.stores.connections import Connections
from cache_platform.stores.http import Api, CallFailedError, path_segment
from cache_platform.stores.redis import chunks
from cache_platform.users import api_answers, rules
from cache_platform.users.api_answers import Json
from cache_platform.users.cache import UserCache
from cache_platform.users.fields import USER
from cache_platform.users.source import Reading, Stored

CALLS_PER_PART = 2048
PATIENCE_SECONDS = 30
_HIDDEN_CODES = ("USER_ACCOUNT_BLOCKED", "UOS_USRRED0006")


class _NoUser(Enum):
    ABSENT = 404
    HIDDEN = 400


class _Envelope(msgspec.Struct):
    responseCode: str | None = None
    params: Json | None = None
    result: Json | None = None


_decode = msgspec.json.Decoder(_Envelope).decode


class ApiSource:
    absence_removes = False
    batch_size = 2 * CALLS_PER_PART

    def __init__(self, connections: Connections) -> None:
        self._custodian = connections.settings.need("custodian_org_id")
        self._api = connections.owning(Api(connections.settings, "user_api_url", _interpret))
        self._one_at_a_time = threading.Lock()  # so that the cap on calls holds, whoever reads
        self._connections, self._is_up = connections, False
        self._answered: list[str] = []  # some users whom it has shown lately

    def read(self, ids: Sequence[str], stored: Stored, deleted: Collection[str] = ()) -> Reading:
        # Two threads, so that one part's calls are under way while the part before is made into users.
        parts = list(ahead(lambda part: self._read(part, stored, deleted), chunks(ids, CALLS_PER_PART), threads=2))
        return Reading(
            pl.concat([pl.DataFrame(schema=USER), *(part.users for part in parts)]),
            absent=[user for part in parts for user in part.absent],
            hidden=[user for part in parts for user in part.hidden],
            failed={user: reason for part in parts for user, reason in part.failed.items()},
            erased=[user for part in parts for user in part.erased],
        )

    def forget(self) -> None:
        """Each answer brings its own locations, so there is nothing to drop."""

    def _read(self, ids: Sequence[str], stored: Stored, deleted: Collection[str]) -> Reading:
        with self._one_at_a_time:
            # A wrong address should fail at once, but an API that has answered gets time to come back, once.
            patience, self._is_up = stop_after_delay(PATIENCE_SECONDS if self._is_up else 0), False
            outage = retry_if_exception_type(OutageError)
            retrying = Retrying(sleep=pause, stop=patience, wait=wait_exponential(), retry=outage, reraise=True)
            answers = retrying(self._answers, ids)
            self._is_up = True
        found = {user: answer for user, answer in answers.items() if isinstance(answer, dict)}
        hidden = [user for user, answer in answers.items() if answer is _NoUser.HIDDEN]
        erased = [user for user in hidden if user in deleted]
        # Decoding whole hashes would hold the GIL for so long that the next part's calls slowed down.
        held = stored([*found, *erased], only=api_answers.HELD)
        users = api_answers.users_from(found, held, self._custodian)
        return Reading(
            rules.scrubbed(pl.concat([users, api_answers.as_deleted(erased, held)])),
            absent=[user for user, answer in answers.items() if answer is _NoUser.ABSENT],
            hidden=[user for user in hidden if user not in deleted],
            failed={user: str(answer) for user, answer in answers.items() if isinstance(answer, CallFailedError)},
            erased=erased,
        )

    def _answers(self, ids: Sequence[str]) -> dict[str, Json | _NoUser | CallFailedError]:
        """An outage raises. A user is only blamed after failing twice over, with the API healthy before and after."""
        answers: dict[str, Json | _NoUser | CallFailedError] = {}
        waiting, failed_once = dict.fromkeys(ids), set[str]()
        while waiting:
            paths = {_path(user): user for user in waiting}
            got = {paths[path]: answer for path, answer in self._api.get(list(paths), timeout=5).items()}
            failures = {user: answer for user, answer in got.items() if isinstance(answer, CallFailedError)}
            self._answered = [user for user, answer in got.items() if isinstance(answer, dict)][-5:] or self._answered
            if failures and self._is_out(failures, len(ids)):
                why = next(iter(failures.values()))
                raise OutageError(f"The User Read API did not answer ({why}). Check {variable('user_api_url')}.")
            answers |= {user: answer for user, answer in got.items() if user not in failures or user in failed_once}
            failed_once.update(failures)
            waiting = dict.fromkeys(user for user in waiting if user not in answers)
        return answers

    def _is_out(self, failures: dict[str, CallFailedError], asked: int) -> bool:
        """Whether these failures are the API's trouble, and not the users'."""
        if len(failures) >= max(50, asked // 10) or any(str(why) == "HTTP 429" for why in failures.values()):
            return True
        # It can say "no such user" while a service that it needs for every real one is down. So ask for both kinds.
        shown = [user for user in self._answered if user not in failures]
        if any(isinstance(a, CallFailedError) for a in self._probe([*shown, *(str(uuid.uuid4()) for _ in range(5))])):
            return True
        if shown:
            return False
        answers = self._probe(set(UserCache(self._connections.redis("user")).random_ids(20)).difference(failures))
        many_fail = len(failures) + sum(isinstance(answer, CallFailedError) for answer in answers) > 1
        return many_fail and not any(isinstance(answer, dict) for answer in answers)

    def _probe(self, ids: Collection[str]) -> list[Json | _NoUser | CallFailedError]:
        return list(self._api.get(list(map(_path, ids)), attempts=1, timeout=3).values())


def _path(user: str) -> str:
    return f"private/user/v1/read/{path_segment(user)}?fields=locations,organisations"


def _interpret(status: int, body: bytes) -> Json | _NoUser:
    if status not in (200, 400, 404):
        raise CallFailedError(f"HTTP {status}")
    try:
        envelope = leniently(_decode, body)
    except (ValueError, RecursionError):
        envelope = _Envelope()
    if status == 200 and isinstance(user := (envelope.result or {}).get("response"), dict) and user:
        return user
    if status == 404 and envelope.responseCode == "RESOURCE_NOT_FOUND":
        return _NoUser.ABSENT
    if status == 400 and (envelope.params or {}).get("err") in _HIDDEN_CODES:
        return _NoUser.HIDDEN
    raise CallFailedError(f"HTTP {status} with a body that is not Sunbird's answer")

"""One Redis db: a client whose failures name their setting, and bulk commands that skip redis-py's cost per command."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import ne
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from cache_platform.errors import OutageError, PlatformError, SupersededError
from cache_platform.settings import Settings, variable

Command = tuple[Any, ...]  # of text, bytes and numbers
OURS = "cache-platform:"  # the prefix of all our bookkeeping; no reader's pattern matches it
KEYS_PER_CALL = 1000


class Redis:
    def __init__(self, settings: Settings, cache: str) -> None:
        url, self.setting = settings.redis_address(cache)
        self.address = urlsplit(url).netloc.rpartition("@")[2] + urlsplit(url).path  # with no login
        try:
            self._client = _client(url, settings)
        except ValueError:
            raise PlatformError(f"{self.setting} is not a URL like redis://host:6379.") from None

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def call(self, *command: str | bytes | int) -> Any:
        """One command's reply as Redis sent it: bytes, numbers and lists."""
        with self.connection() as connection:
            return checked(connection.send(pack([command]), 1))[0]

    def many(self, commands: Sequence[Command]) -> list[Any]:
        """Many commands in one round trip. A command's error takes the place of its reply."""
        with self.connection() as connection:
            return connection.send(pack(commands), len(commands))

    def keys(self, pattern: str) -> Iterator[list[str]]:
        """The keys that match, in chunks. Redis may name one twice."""
        cursor = b"0"
        while True:
            cursor, found = self.call("SCAN", cursor, "MATCH", pattern, "COUNT", 2 * KEYS_PER_CALL)
            yield _texts(found)
            if cursor == b"0":
                return

    def random_keys(self, most: int) -> list[str]:
        return _texts(set(filter(None, checked(self.many([("RANDOMKEY",)] * most)))))

    def absent(self, keys: Sequence[str]) -> list[str]:
        """Those of these distinct keys that do not exist."""
        missing: list[str] = []
        for chunk in chunks(keys, KEYS_PER_CALL):
            if self.call("EXISTS", *chunk) < len(chunk):
                exists = checked(self.many([("EXISTS", key) for key in chunk]))
                missing += [key for key, found in zip(chunk, exists, strict=True) if not found]
        return missing

    @contextmanager
    def connection(self) -> Iterator["Connection"]:
        pool = self._client.connection_pool
        try:
            raw = pool.get_connection()
            try:
                yield Connection(raw)
            except BaseException:
                raw.disconnect()  # it may be in the middle of a reply or a transaction
                raise
            finally:
                pool.release(raw)
        except (redis.RedisError, hiredis.HiredisError, OSError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> PlatformError:
        text = str(error)
        if "SUPERSEDED" in text:
            return SupersededError(
                "Another run took over, or Redis lost its data, so this run stopped. The next goes on."
            )
        if isinstance(error, redis.AuthenticationError) or text.startswith(("NOAUTH", "AUTH ")):
            return PlatformError(f"Redis refused the login. Check the user and password in {self.setting}.")
        if "certificate verify failed" in text:
            return PlatformError(f"Redis's certificate is not trusted. Check {variable('tls_ca_file')}.")
        if isinstance(error, redis.ResponseError | hiredis.ReplyError):
            # Some errors go on to quote the command's arguments, which are personal data.
            reason = text.partition(", with args")[0].splitlines()[0][:200]
            return OutageError(f"The Redis at {self.setting} refused a command: {reason}")
        return OutageError(f"Redis did not answer ({type(error).__name__}). Check {self.setting}.")


class Connection:
    def __init__(self, raw: Any) -> None:
        self._raw = raw

    def send(self, packed: bytes, replies: int) -> list[Any]:
        self._raw.send_packed_command([packed], check_health=False)
        return self._parsed(b"", replies)

    def surprises(self, packed: bytes, expected: bytes, replies: int) -> list[bool]:
        """For each reply, whether it is not the one in `expected`. Where all are, nothing has to be parsed."""
        self._raw.send_packed_command([packed], check_health=False)
        agreed = 0
        while expected.startswith(data := self._received(), agreed):
            if (agreed := agreed + len(data)) == len(expected):
                return [False] * replies
        return list(map(ne, self._parsed(expected[:agreed] + data, replies), self._parsed(expected, replies)))

    def _parsed(self, beginning: bytes, replies: int) -> list[Any]:
        # redis-py spends 2 µs of Python on each reply, and a rebuild gets two for every user.
        reader, answers = hiredis.Reader(), list[Any]()
        reader.feed(beginning)
        while True:
            while (answer := reader.gets()) is not False:
                answers.append(answer)
            if len(answers) >= replies:
                return answers
            reader.feed(self._received())

    def _received(self) -> bytes:
        data: bytes = self._raw._sock.recv(2**18)
        if not data:
            raise redis.ConnectionError
        return data


def pack(commands: Iterable[Command]) -> bytes:
    return b"".join([hiredis.pack_command(command) for command in commands])


def checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if type(reply) is hiredis.ReplyError:
            raise reply
    return replies


def is_wrong_type(reply: Any) -> bool:
    """Whether a key held another Redis type. Any other error is an outage."""
    if type(reply) is not hiredis.ReplyError:
        return False
    if not str(reply).startswith("WRONGTYPE"):
        raise OutageError(f"Redis refused a read: {str(reply)[:100]}")
    return True


def chunks(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _texts(keys: Iterable[bytes]) -> list[str]:
    """A key that is not UTF-8 is nobody's id."""
    return [text for key in keys if "\ufffd" not in (text := key.decode(errors="replace"))]


def _client(url: str, settings: Settings) -> "redis.Redis":
    parts = urlsplit(url)
    options: dict[str, Any] = {
        "protocol": 2,  # some proxies refuse RESP3
        "socket_connect_timeout": 5,
        "socket_timeout": 10,
        "retry": Retry(NoBackoff(), 0),  # a batch sent twice would look like another writer's
        "driver_info": None,
    }
    tls = {"ssl_ca_certs": settings.tls_ca_file and str(settings.tls_ca_file), "ssl_check_hostname": True}
    if not parts.scheme.endswith("+sentinel"):
        return redis.Redis.from_url(url, **options, **(tls if parts.scheme == "rediss" else {}))
    if parts.scheme == "rediss+sentinel":
        options |= tls | {"ssl": True}
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    addresses = [urlsplit(f"//{address}") for address in parts.netloc.rpartition("@")[2].split(",")]
    sentinels = redis.Sentinel(
        [(str(address.hostname), address.port or 26379) for address in addresses],
        sentinel_kwargs=options | {"password": query.get("sentinel_password")},
    )
    options |= {"username": unquote(parts.username or "") or None, "password": unquote(parts.password or "") or None}
    master: redis.Redis = sentinels.master_for(query.get("master", "mymaster"), db=int(parts.path[1:]), **options)
    return master

"""Reads Cassandra tables into polars frames, whatever columns the live schema has."""

import logging
import socket
import ssl
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import polars as pl
from cassandra import (
    AuthenticationFailed,
    ConsistencyLevel,
    DriverException,
    InvalidRequest,
    OperationTimedOut,
    ReadFailure,
    ReadTimeout,
    RequestExecutionException,
    Unauthorized,
    Unavailable,
    UnresolvableContactPoints,
)
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, DefaultConnection, ExecutionProfile, NoHostAvailable
from cassandra.connection import ConnectionException
from cassandra.policies import DCAwareRoundRobinPolicy, TokenAwarePolicy
from cassandra.query import BoundStatement, tuple_factory
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from cache_platform.errors import OutageError, PlatformError
from cache_platform.frames import conformed
from cache_platform.parallel import merged, pause
from cache_platform.settings import Settings, variable
from cache_platform.stores.cassandra_rows import Handler, Row, frame_of
from cache_platform.stores.ring import RING, Span, token
from cache_platform.stores.throttle import Throttle

PAGE_ROWS = 10_000
SMALL_PAGE_ROWS = 1000
PAGES_AT_ONCE = 5
LANES = 4  # spans of the ring that are read at once
KEYS_PER_QUERY = 100
QUERIES_IN_FLIGHT = 8  # Cassandra reads all their keys at once, and its other clients queue behind them
TIMES = -62_135_510_400_000, 253_402_128_000_000  # ms, of years 1 to 9999 in any zone; beyond, polars overflows
MAX_KEY_BYTES = 65_535  # Cassandra refuses the whole query for one longer key

Schema = Mapping[str, Any]
_COLUMN = pl.Schema({"column_name": pl.String, "kind": pl.String, "position": pl.Int32, "type": pl.String})
_PASSING = (OperationTimedOut, RequestExecutionException, NoHostAvailable, ConnectionException)
_retried = retry(
    retry=retry_if_exception_type(_PASSING), stop=stop_after_attempt(4), wait=wait_exponential(0.5), reraise=True
)
logging.getLogger("cassandra").setLevel(logging.CRITICAL)  # its failures reach the operator as our own one line


class NoSuchTableError(PlatformError):
    """The keyspace or the table does not exist."""


class _Connection(DefaultConnection):  # type: ignore[misc]
    in_buffer_size = 2**20  # the default takes the GIL for every 4 kB of a page


class _Routed(BoundStatement):  # type: ignore[misc]
    routing_key: bytes | None = None  # the driver finds none in an IN list, and lets none be set


class Cassandra:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.throttle = Throttle(settings.cassandra_rows_per_second)
        # A data centre that the cluster lacks looks like a cluster that does not answer.
        with _explained(f" and {variable('cassandra_local_dc')}" if settings.cassandra_local_dc else ""):
            self._cluster = _cluster(settings)
            self.session = self._cluster.connect()
        self.session.client_protocol_handler = Handler
        if not self._cluster.metadata.partitioner.endswith("Murmur3Partitioner"):
            self.close()
            raise PlatformError(f"The cluster at {variable('cassandra_hosts')} does not use the Murmur3 partitioner.")

    def close(self) -> None:
        self._cluster.shutdown()

    def table(self, keyspace: str, setting: str, name: str, wanted: Schema, required: Sequence[str]) -> "TableReader":
        """A reader of the `wanted` columns. One that the table lacks is all null, unless it is `required`."""
        query = "SELECT column_name, kind, position, type FROM system_schema.columns WHERE keyspace_name = %s"
        with _explained():
            found = self.session.execute(f"{query} AND table_name = %s", (keyspace, name))
            columns = frame_of(found.current_rows, _COLUMN).cast(_COLUMN).rows()
            if not columns:
                exists = self.session.execute(f"{query} LIMIT 1", (keyspace,)).all()
                lacks = f"Keyspace {keyspace} has no table {name}" if exists else f"There is no keyspace {keyspace}"
                raise NoSuchTableError(f"{lacks}. Check {variable(setting)}.")
            types = {column: cql_type for column, _, _, cql_type in columns}
            if absent := [column for column in required if column not in types]:
                raise PlatformError(f"Table {keyspace}.{name} has no column {absent[0]}. Check {variable(setting)}.")
            if keyspace not in self._cluster.metadata.keyspaces:
                self._cluster.refresh_keyspace_metadata(keyspace, max_schema_agreement_wait=0)  # to route by replica
            in_order = sorted(columns, key=lambda column: column[2])
            key, clustering = ([c[0] for c in in_order if c[1] == kind] for kind in ("partition_key", "clustering"))
            return TableReader(self, f"{_quoted(keyspace)}.{_quoted(name)}", key, clustering, types, wanted)


class TableReader:
    """Collections, and anything else that is wanted as text but stored otherwise, arrive as JSON."""

    def __init__(
        self,
        cassandra: Cassandra,
        name: str,
        key: list[str],
        clustering: list[str],
        types: dict[str, str],
        wanted: Schema,
    ) -> None:
        self.key, self._primary_key, self._name = key, key + clustering, name
        self._session, self._throttle, self._wanted = cassandra.session, cassandra.throttle, wanted
        self._page_rows = PAGE_ROWS
        self._present = [column for column in wanted if column in types]
        self._json = [c for c in self._present if wanted[c] == pl.String and types[c] not in ("text", "ascii")]
        self._times = [column for column in self._present if wanted[column] == pl.Datetime]
        selectors = dict.fromkeys(self._present, "{}")
        selectors |= dict.fromkeys(self._json, "toJson({})") | dict.fromkeys(self._times, "toUnixTimestamp({})")
        select = f"SELECT {', '.join(form.format(_quoted(c)) for c, form in selectors.items())} FROM {name}"
        position = f"token({', '.join(map(_quoted, key))})"
        self._by_span = self._session.prepare(f"{select} WHERE {position} > ? AND {position} <= ?")
        self._by_keys = self._session.prepare(f"{select} WHERE {_quoted(key[0])} IN ?") if len(key) == 1 else None

    def pieces(self, span: Span, rows: int) -> Iterator[tuple[Span, pl.DataFrame]]:
        """A table of one row per key, as pieces of about `rows` rows whose spans tile `span`."""
        held: list[pl.DataFrame] = []
        after = span.after
        for page in self._pages(span):
            held.append(page)
            if sum(map(len, held)) >= rows:
                last = token(page[self.key[0]][-1].decode())
                yield Span(after, last), self._decoded(held)
                held, after = [page.clear()], last
        yield Span(after, span.last), self._decoded(held)

    def groups(self, span: Span, by: Collection[str], page_rows: int) -> Iterator[pl.DataFrame]:
        """A span's rows, several pages at a time. Rows that agree in these columns are never in two frames."""
        if set(self._primary_key[: len(by)]) != set(by) or len(self.key) > len(by):
            raise PlatformError(f"The primary key of table {self._name} does not begin with {', '.join(by)}.")
        of_last_group = pl.all_horizontal(pl.col(by) == pl.col(by).last())
        held: list[pl.DataFrame] = []
        for page in self._pages(span, page_rows):
            if len(held) > PAGES_AT_ONCE:
                rows = pl.concat(held)
                whole = len(rows) - rows.select(of_last_group.sum()).item()
                yield self._decoded([rows[:whole]])
                held = [rows[whole:]]
            held.append(page)
        yield self._decoded(held)

    def between(self, span: Span) -> pl.DataFrame:
        return self._decoded(self._pages(span))

    def scan(self) -> Generator[pl.DataFrame, None, None]:
        """Every page of the table, in no order."""
        return merged([(self._decoded([page]) for page in self._pages(lane)) for lane in RING.split(LANES)])

    def get(self, keys: Sequence[str], quorum: bool = False) -> pl.DataFrame:
        """The rows of these partition keys."""
        if self._by_keys is None:
            raise PlatformError(f"Cannot look rows up in a table that is keyed by {' and '.join(self.key)}.")
        # Neighbours on the ring share replicas, so each query in token order involves few nodes.
        keys = sorted({key for key in keys if 0 < len(key.encode()) <= MAX_KEY_BYTES}, key=token)
        statements = []
        for start in range(0, len(keys), KEYS_PER_QUERY):
            statement = _Routed(self._by_keys).bind([keys[start : start + KEYS_PER_QUERY]])
            # Unpaged: to page an IN, Cassandra reads its keys one after another, at a tenth more CPU.
            statement.routing_key, statement.fetch_size = keys[start].encode(), None
            if quorum:
                statement.consistency_level = ConsistencyLevel.LOCAL_QUORUM
            statements.append(statement)
        with _explained():
            waves = (statements[n : n + QUERIES_IN_FLIGHT] for n in range(0, len(statements), QUERIES_IN_FLIGHT))
            answers = chain.from_iterable(map(self._answers, waves))
            return self._decoded([self._undecoded(chain.from_iterable(answers))])

    def _pages(self, span: Span, rows: int = PAGE_ROWS) -> Iterator[pl.DataFrame]:
        """A span's undecoded rows in token order, always at least one page. Each page is retried alone."""
        statement, resume = self._by_span.bind(span), None
        statement.fetch_size = min(rows, self._page_rows)

        @_retried
        def next_page() -> Any:
            try:
                return self._session.execute(statement, paging_state=resume)
            except (ReadFailure, ReadTimeout):
                # Each null that was written is a tombstone, and Cassandra gives up on a page with too many.
                # The table's other pages are likely to be as dense, so none will be this large again.
                self._page_rows = min(self._page_rows, max(statement.fetch_size // 2, SMALL_PAGE_ROWS))
                statement.fetch_size = statement.fetch_size // 5 + 1
                raise

        while True:
            with _explained():
                page = next_page()
            statement.fetch_size = min(statement.fetch_size + statement.fetch_size // 20 + 1, rows, self._page_rows)
            yield self._undecoded(page.current_rows)
            if not (resume := page.paging_state):
                return

    @_retried
    def _answers(self, statements: list[Any]) -> list[Iterable[Row]]:
        futures = [self._session.execute_async(statement) for statement in statements]
        return [future.result().current_rows for future in futures]

    def _undecoded(self, rows: Iterable[Row]) -> pl.DataFrame:
        frame = frame_of(rows, {c: pl.Int64 if c in self._times else self._wanted[c] for c in self._present})
        pause(self._throttle.wait_for(len(frame)))
        return frame

    def _decoded(self, pages: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Many pages at once, since each call of polars has a price of its own."""
        frame = pl.concat(pages, rechunk=True)
        if self._json:
            frame = frame.with_columns(pl.when(pl.col(c) != b"null").then(c) for c in self._json)
        if self._times:
            frame = frame.with_columns(pl.col(self._times).clip(*TIMES))
        return conformed(frame, self._wanted)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _said(error: Exception) -> str:
    return " ".join(str(error).partition("message=")[2].partition(" info=")[0].split())[:300]


def _cluster(settings: Settings) -> Any:
    try:
        urls = [urlsplit(f"//{host}") for host in settings.need("cassandra_hosts")]
        hosts = [(url.hostname, url.port or 9042) for url in urls]
    except ValueError:
        raise PlatformError(f"{variable('cassandra_hosts')} is not a list like host:9042,host:9042.") from None
    profile = ExecutionProfile(
        load_balancing_policy=TokenAwarePolicy(DCAwareRoundRobinPolicy(settings.cassandra_local_dc or "")),
        consistency_level=ConsistencyLevel.name_to_value[settings.cassandra_consistency],
        request_timeout=15,
        row_factory=tuple_factory,
    )
    login = settings.cassandra_username
    timeout = min(5, 10 / len(hosts))  # the hosts are tried one after another
    return Cluster(
        hosts,
        port=hosts[0][1],
        protocol_version=4,  # the newest that Cassandra 3.11 speaks, and cheaper to decode than 5
        compression=False,
        connection_class=_Connection,
        sockopts=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],  # else a query can wait 40 ms for the last one's ACK
        connect_timeout=timeout,
        schema_metadata_enabled=False,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        auth_provider=PlainTextAuthProvider(login, settings.need("cassandra_password")) if login else None,
        ssl_context=ssl.create_default_context(cafile=settings.tls_ca_file) if settings.cassandra_tls else None,
    )


@contextmanager
def _explained(also: str = "") -> Iterator[None]:
    hosts = variable("cassandra_hosts")
    try:
        yield
    except UnresolvableContactPoints:
        raise PlatformError(f"No host in {hosts} has an address.") from None
    except Unauthorized as error:
        raise PlatformError(f"Cassandra: {_said(error)}. Check {variable('cassandra_username')}.") from None
    except (InvalidRequest, ReadFailure) as error:
        raise OutageError(f"Cassandra refused a query: {_said(error)}. Its own log may say more.") from None
    except (*_PASSING, DriverException) as error:
        by_host = getattr(error, "errors", None)
        causes = [*by_host.values()] if isinstance(error, NoHostAvailable) and isinstance(by_host, dict) else [error]
        if any(isinstance(cause, AuthenticationFailed) for cause in causes):
            login = f"{variable('cassandra_username')} and {variable('cassandra_password')}"
            raise PlatformError(f"Cassandra refused the login. Check {login}.") from None
        if any("certificate verify failed" in str(cause) for cause in causes):
            raise PlatformError(f"Cassandra's certificate is not trusted. Check {variable('tls_ca_file')}.") from None
        if short := next((cause for cause in causes if isinstance(cause, Unavailable)), None):
            level = ConsistencyLevel.value_to_name[short.consistency]
            needs = f"{level} needs {short.required_replicas}, and it has {short.alive_replicas}"
            raise OutageError(f"Too few of Cassandra's replicas are up: {needs}. See `nodetool status`.") from None
        cause = type(causes[0] if causes else error).__name__
        raise OutageError(f"Cassandra did not answer ({cause}). Check {hosts}{also}.") from None

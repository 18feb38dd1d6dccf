"""One Kafka topic: where it begins and ends, and its messages from any offsets. It joins no consumer group."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from kafka import KafkaAdminClient, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import OffsetSpec
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from cache_platform.errors import OutageError, PlatformError
from cache_platform.settings import Settings, variable

Offsets = dict[int, int]  # by partition: the offset of the next message
TIMEOUT_MS = 8000  # well inside a sensor's tick
BATCH_BYTES = 16 * 2**20

logging.getLogger("kafka").setLevel(logging.CRITICAL)  # its failures reach the operator as our own one line
_retried = retry(
    retry=retry_if_exception(lambda error: getattr(error, "retriable", False)),
    stop=stop_after_delay(5),
    wait=wait_fixed(0.2),
    reraise=True,
)


class Message(Protocol):
    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def value(self) -> bytes | None: ...


class Bounds(NamedTuple):
    topic_id: str | None  # changes when a topic is deleted and made again
    first: Offsets
    end: Offsets


class OutOfRangeError(Exception):
    """The topic no longer has the offset being read."""


class Topic:
    def __init__(self, settings: Settings, servers_setting: str, name: str) -> None:
        self.name, self._setting = name, variable(servers_setting)
        self._arguments = settings, servers_setting, name
        self._options = _options(settings, servers_setting)
        self._consumer: Any = None
        with self._explained():
            self._admin = KafkaAdminClient(**self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets connections of its own."""
        return Topic, self._arguments

    def close(self) -> None:
        self._admin.close()
        if self._consumer:
            self._consumer.close(autocommit=False)

    def bounds(self) -> Bounds:
        with self._explained():
            return self._bounds()

    def offsets_at(self, time: datetime, bounds: Bounds) -> Offsets:
        """Where each partition ended at that time."""
        asked = {TopicPartition(self.name, partition): int(time.timestamp() * 1000) for partition in bounds.end}
        with self._explained():
            found = self._admin.list_partition_offsets(asked, "read_committed", TIMEOUT_MS)
        return bounds.end | {
            at.partition: result.offset for at, result in found.items() if result and result.offset >= 0
        }

    def group_members(self, group: str) -> int:
        with self._explained():
            return len(_retried(self._admin.describe_groups)([group])[group]["members"])

    def group_offsets(self, group: str) -> Offsets:
        with self._explained():
            committed = _retried(self._admin.list_group_offsets)({group: None})[group]
        return {at.partition: c.offset for at, c in committed.items() if at.topic == self.name and c.offset >= 0}

    def commit(self, group: str, offsets: Offsets) -> None:
        """For lag monitors only: nothing of ours reads it back, so a failure is not ours either."""
        committed = {TopicPartition(self.name, p): OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}
        try:
            _retried(self._admin.alter_group_offsets)(group, committed)
        except errors.KafkaError:
            return

    def seek(self, offsets: Offsets) -> None:
        if self._consumer:  # it may remember a topic that has since been made again
            self._consumer.close(autocommit=False)
        with self._explained():
            self._consumer = KafkaConsumer(
                **self._options,
                enable_auto_commit=False,
                auto_offset_reset="none",
                allow_auto_create_topics=False,
                isolation_level="read_committed",
                metrics_enabled=False,
                fetch_max_wait_ms=100,
                fetch_max_bytes=4 * 2**20,
            )
            self._consumer.assign([TopicPartition(self.name, partition) for partition in offsets])
            for partition, offset in offsets.items():
                self._consumer.seek(TopicPartition(self.name, partition), offset)

    def poll(self, most: int, wait_ms: int) -> tuple[list[Message], Offsets]:
        """What is there now, up to a batch, and the positions after it, which step over transaction markers."""
        messages: list[Message] = []
        size = 0
        with self._explained():
            while len(messages) < most and size < BATCH_BYTES:
                polled = self._consumer.poll(wait_ms, min(most - len(messages), 1000))
                for records in polled.values():
                    messages += records
                    size += sum([record.serialized_value_size for record in records])
                positions = {at: self._consumer.position(at, TIMEOUT_MS) for at in self._consumer.assignment()}
                if not polled or all(p >= (self._consumer.highwater(at) or 0) for at, p in positions.items()):
                    break
        if None in positions.values():
            raise OutOfRangeError
        return messages, {at.partition: position for at, position in positions.items()}

    @_retried
    def _bounds(self) -> Bounds:
        (described,) = self._admin.describe_topics([self.name])
        if described["error_code"]:
            raise errors.for_code(described["error_code"])
        partitions = [TopicPartition(self.name, p["partition_index"]) for p in described["partitions"]]

        def offsets(spec: Any) -> Offsets:
            found = self._admin.list_partition_offsets(dict.fromkeys(partitions, spec), "read_committed", TIMEOUT_MS)
            return {at.partition: result.offset for at, result in found.items()}

        return Bounds(described.get("topic_id"), offsets(OffsetSpec.EARLIEST), offsets(OffsetSpec.LATEST))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        login = f"{variable('kafka_username')} and {variable('kafka_password')}"
        try:
            yield
        except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError, errors.LogTruncationError):
            raise OutOfRangeError from None
        except errors.UnknownTopicOrPartitionError:
            raise OutageError(  # it may be being made again
                f"There is no topic {self.name}. Check {variable('env')} and {self._setting}."
            ) from None
        except errors.SaslAuthenticationFailedError:
            raise PlatformError(f"Kafka refused the login. Check {login}.") from None
        except errors.AuthorizationError as error:
            raise PlatformError(f"Kafka denied access ({type(error).__name__}). Check {login}.") from None
        except (errors.KafkaError, OSError, ValueError) as error:
            # The client reports a refused login or certificate as a timeout, so name all that it may be.
            suspects = [
                self._setting,
                *([variable("tls_ca_file")] if "SSL" in self._options["security_protocol"] else []),
            ]
            suspects += [login] if "SASL" in self._options["security_protocol"] else []
            raise OutageError(f"Kafka did not answer ({type(error).__name__}). Check {', '.join(suspects)}.") from None


def lag(end: Mapping[int, int], offsets: Mapping[int, int]) -> int:
    return sum(max(last - offsets.get(partition, 0), 0) for partition, last in end.items())


def _options(settings: Settings, servers_setting: str) -> dict[str, Any]:
    transport = "SSL" if settings.kafka_tls else "PLAINTEXT"
    options = {
        "bootstrap_servers": settings.need(servers_setting),
        "client_id": "cache-platform",
        "request_timeout_ms": TIMEOUT_MS,
        "bootstrap_timeout_ms": TIMEOUT_MS,
        "security_protocol": f"SASL_{transport}" if settings.kafka_username else transport,
        "ssl_cafile": settings.tls_ca_file and str(settings.tls_ca_file),
    }
    if settings.kafka_username:
        options |= {
            "sasl_mechanism": settings.kafka_sasl_mechanism,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.need("kafka_password"),
        }
    return options

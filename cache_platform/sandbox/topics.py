"""Sunbird's two topics in the sandbox's Kafka."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import TopicAlreadyExistsError
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from cache_platform.sandbox.servers import HOST


class Topics:
    """Clients on a loopback port. It takes no host, so it cannot be pointed at a real cluster."""

    def __init__(self, port: int, env: str) -> None:
        self.audit, self.graph = f"{env}.telemetry.audit", f"{env}.learning.graph.events"
        self.options = {"bootstrap_servers": f"{HOST}:{port}"}
        self.admin = KafkaAdminClient(**self.options)

    @cached_property
    def producer(self) -> Any:
        return KafkaProducer(
            **self.options, compression_type="snappy", batch_size=2**17, max_request_size=2**24, linger_ms=5
        )

    def close(self) -> None:
        self._close_producer()
        self.admin.close()

    def recreate(self) -> None:
        self._close_producer()
        if existing := {self.audit, self.graph}.intersection(self.admin.list_topics()):
            self.admin.delete_topics(list(existing))
        shape = {"num_partitions": 2, "replication_factor": 1}
        retrying = Retrying(
            stop=stop_after_delay(20), wait=wait_fixed(0.2), retry=retry_if_exception_type(TopicAlreadyExistsError)
        )
        for topic in (self.audit, self.graph):
            retrying(self.admin.create_topics, {topic: shape})
        self.admin.wait_for_topics([self.audit, self.graph])

    def send(self, topic: str, events: Iterable[object], partition: int | None = None) -> None:
        """Bytes and None go as they are, anything else as JSON. The partitions take turns unless one is named."""
        for number, event in enumerate(events):
            value = event if event is None or isinstance(event, bytes) else msgspec.json.encode(event)
            self.producer.send(topic, value, key=b"k", partition=number % 2 if partition is None else partition)
            if number % 20_000 == 19_999:
                self.producer.flush()
        self.producer.flush()

    def _close_producer(self) -> None:
        if producer := vars(self).pop("producer", None):
            producer.close()

"""How each local server is configured and launched. Each function writes the configuration and returns the command."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from cache_platform.sandbox.downloads import JAVA, classpath, programs

HOST = "127.0.0.1"
Ports = Mapping[str, int]

_OPENED_TO_CASSANDRA = [
    *(f"java.base/java.{name}" for name in ("io", "nio", "lang", "lang.reflect", "net", "math", "util")),
    *(f"java.base/java.util.{name}" for name in ("concurrent", "concurrent.atomic")),
    *(f"java.base/{name}" for name in ("sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc")),
    "java.management/com.sun.jmx.remote.security",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "jdk.management/com.sun.management.internal",
]
_LOGBACK = """<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%d %level %msg%n</pattern></encoder></appender>
<root level="WARN"><appender-ref ref="out"/></root></configuration>"""


def cassandra(folder: Path, ports: Ports) -> list[str]:
    jars = classpath("org.apache.cassandra:cassandra-all:5.0.9")
    seeds = [{"seeds": f"{HOST}:{ports['cassandra_storage']}"}]
    config = {
        "cluster_name": "sandbox",
        "num_tokens": 1,
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "SimpleSnitch",
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10000ms",
        "listen_address": HOST,
        "rpc_address": HOST,
        "storage_port": ports["cassandra_storage"],
        "native_transport_port": ports["cassandra"],
        "start_native_transport": True,
        "auto_snapshot": False,
        "disk_access_mode": "mmap",  # as in Sunbird's Cassandra 3.11
        "batch_size_warn_threshold": "1024KiB",
        "batch_size_fail_threshold": "8192KiB",
        "unlogged_batch_across_partitions_warn_threshold": 1000,
        "seed_provider": [{"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}],
    }
    (folder / "cassandra.yaml").write_text(json.dumps(config, indent=2))
    (folder / "logback.xml").write_text(_LOGBACK)
    return [
        str(programs(*JAVA) / "java"),
        "-Xmx4g",
        "-XX:+UseParallelGC",
        f"-javaagent:{next(Path(jars).parent.glob('jamm-*.jar'))}",
        *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED_TO_CASSANDRA),
        "-Dcassandra-foreground=yes",
        f"-Dcassandra.config={(folder / 'cassandra.yaml').as_uri()}",
        f"-Dcassandra.storagedir={folder}",
        "-Dcassandra.skip_wait_for_gossip_to_settle=0",
        "-Dcassandra.ring_delay_ms=0",
        "-Dcassandra.shutdown_announce_in_ms=0",
        "-Dcassandra.test.flush_local_schema_changes=false",  # a flush for each CREATE TABLE makes seeding slow
        f"-Dlogback.configurationFile={folder / 'logback.xml'}",
        *("-cp", jars, "org.apache.cassandra.service.CassandraDaemon"),
    ]


def kafka(folder: Path, ports: Ports) -> list[str]:
    jars = classpath("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36")
    config = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{HOST}:{ports['kafka']},CONTROLLER://{HOST}:{ports['kafka_controller']}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{HOST}:{ports['kafka_controller']}",
        "log.dirs": folder / "data",
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "message.max.bytes": 16 * 2**20,
    }
    file = folder / "server.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in config.items()))
    java = [str(programs(*JAVA) / "java"), "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", jars]
    if not (folder / "data" / "meta.properties").exists():
        format_storage = ["kafka.tools.StorageTool", "format", "-t", "c2FuZGJveC1jbHVzdGVyMQ", "-c", str(file)]
        subprocess.run([*java, *format_storage], check=True, capture_output=True)
    return [*java, "kafka.Kafka", str(file)]


def redis(folder: Path, ports: Ports) -> list[str]:
    server = programs("redis-server 8.8.*") / "redis-server"
    return [str(server), "--bind", HOST, "--port", str(ports["redis"]), "--dir", str(folder), "--save", ""]


def api(folder: Path, ports: Ports) -> list[str]:
    return [sys.executable, "-m", "cache_platform.sandbox.api", str(ports["api"]), str(ports["cassandra"])]


LAUNCHERS = {"cassandra": cassandra, "kafka": kafka, "redis": redis, "api": api}
PORT_NAMES = [*LAUNCHERS, "cassandra_storage", "kafka_controller"]

"""How each local server is configured and launched. Each function writes the configuration and returns the command."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cache_platform.sandbox.certificates import STORE_PASSWORD, certificates
from cache_platform.sandbox.downloads import JAVA, classpath, programs

HOST = "127.0.0.1"
LOGIN, PASSWORD = "cache_platform", "sandbox-secret"
# `sunbird` has the versions that Sunbird runs. `secured` has TLS and logins, beside plain ports for setting it up.
Flavour = Literal["newest", "sunbird", "secured"]


class Site(NamedTuple):
    folder: Path
    ports: Mapping[str, int]
    flavour: Flavour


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


def cassandra(site: Site) -> list[str]:
    folder, ports, old = site.folder, site.ports, site.flavour == "sunbird"
    parts = ["all:3.11.17", "thrift:3.11.17"] if old else ["all:5.0.9"]
    jars = classpath(*(f"org.apache.cassandra:cassandra-{part}" for part in parts))
    seeds = [{"seeds": HOST if old else f"{HOST}:{ports['cassandra_storage']}"}]
    config: dict[str, Any] = {
        "cluster_name": "sandbox",
        "num_tokens": 1,
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "SimpleSnitch",
        "commitlog_sync": "periodic",
        "commitlog_sync_period_in_ms": 10_000,  # the spelling that both versions know
        "write_request_timeout_in_ms": 60_000,  # so that seeding outlasts a busy machine's pauses
        "listen_address": HOST,
        "rpc_address": HOST,
        "storage_port": ports["cassandra_storage"],
        "native_transport_port": ports["cassandra"],
        "start_native_transport": True,
        "start_rpc": False,
        "auto_snapshot": False,
        "disk_access_mode": "mmap",  # the default of Sunbird's version
        "batch_size_warn_threshold_in_kb": 1024,
        "batch_size_fail_threshold_in_kb": 8192,
        "unlogged_batch_across_partitions_warn_threshold": 1000,
        "seed_provider": [{"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}],
    }
    if not old:
        del config["start_rpc"]
    if site.flavour == "secured":
        store = {"keystore": str(certificates(folder.parent) / "server.p12"), "keystore_password": STORE_PASSWORD}
        config["client_encryption_options"] = {"enabled": True, "optional": True, "store_type": "PKCS12"} | store
        config |= {"authenticator": "PasswordAuthenticator", "authorizer": "CassandraAuthorizer"}
    (folder / "cassandra.yaml").write_text(json.dumps(config, indent=2))
    (folder / "logback.xml").write_text(_LOGBACK)
    return [
        str((programs("openjdk 8.*") if old else programs(*JAVA)) / "java"),
        "-Xmx4g",
        "-XX:+UseParallelGC",
        f"-javaagent:{next(Path(jars).parent.glob('jamm-*.jar'))}",
        *(f"--add-opens={package}=ALL-UNNAMED" for package in ([] if old else _OPENED_TO_CASSANDRA)),
        "-Dcassandra-foreground=yes",
        f"-Dcassandra.config={(folder / 'cassandra.yaml').as_uri()}",
        f"-Dcassandra.storagedir={folder}",
        "-Dcassandra.skip_wait_for_gossip_to_settle=0",
        "-Dcassandra.ring_delay_ms=0",
        "-Dcassandra.superuser_setup_delay_ms=0",
        "-Dcassandra.shutdown_announce_in_ms=0",
        f"-Dlogback.configurationFile={folder / 'logback.xml'}",
        *("-cp", jars, "org.apache.cassandra.service.CassandraDaemon"),
    ]


def kafka(site: Site) -> list[str]:
    folder, ports = site.folder, site.ports
    listeners = f"PLAINTEXT://{HOST}:{ports['kafka']}"
    config: dict[str, Any] = {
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
    if site.flavour == "sunbird":
        config |= {"zookeeper.connect": f"{HOST}:{ports['zookeeper']}", "broker.id": 1}
    else:
        listeners += f",CONTROLLER://{HOST}:{ports['kafka_controller']}"
        config |= {"process.roles": "broker,controller", "node.id": 1, "controller.listener.names": "CONTROLLER"}
        config |= {"controller.quorum.voters": f"1@{HOST}:{ports['kafka_controller']}"}
    if site.flavour == "secured":
        listeners += f",SASL_SSL://{HOST}:{ports['kafka_tls']}"
        module, jaas = "org.apache.kafka.common.security.{} required{};", "listener.name.sasl_ssl.{}.sasl.jaas.config"
        config |= {
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            jaas.format("plain"): module.format("plain.PlainLoginModule", f' user_{LOGIN}="{PASSWORD}"'),
            jaas.format("scram-sha-512"): module.format("scram.ScramLoginModule", ""),
            "ssl.keystore.location": certificates(folder.parent) / "server.p12",
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.password": STORE_PASSWORD,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
    file = folder / "server.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in (config | {"listeners": listeners}).items()))
    if site.flavour != "sunbird" and not (folder / "data" / "meta.properties").exists():
        scram = ["-S", f"SCRAM-SHA-512=[name={LOGIN},password={PASSWORD}]"] if site.flavour == "secured" else []
        format_storage = ["kafka.tools.StorageTool", "format", "-t", "c2FuZGJveC1jbHVzdGVyMQ", "-c", str(file), *scram]
        subprocess.run([*_kafkas_java(site), *format_storage], check=True, capture_output=True)
    return [*_kafkas_java(site), "kafka.Kafka", str(file)]


def zookeeper(site: Site) -> list[str]:
    """Only Sunbird's Kafka needs it."""
    file = site.folder / "zoo.cfg"
    config = {"dataDir": site.folder, "clientPort": site.ports["zookeeper"], "clientPortAddress": HOST}
    file.write_text("".join(f"{key}={value}\n" for key, value in (config | {"admin.enableServer": "false"}).items()))
    main = ["-Dzookeeper.jmx.log4j.disable=true", "org.apache.zookeeper.server.ZooKeeperServerMain"]
    return [*_kafkas_java(site), *main, str(file)]


def _kafkas_java(site: Site) -> list[str]:
    version = "2.8.2" if site.flavour == "sunbird" else "4.4.0"
    jars = classpath(f"org.apache.kafka:kafka_2.13:{version}", "org.slf4j:slf4j-simple:1.7.36")
    return [str(programs(*JAVA) / "java"), "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", jars]


def redis(site: Site, name: str = "redis") -> list[str]:
    options = {"bind": HOST, "port": site.ports[name], "dir": site.folder, "save": ""}
    if site.flavour == "secured":
        pem = certificates(site.folder.parent) / "server.pem"
        options |= {"tls-port": site.ports["redis_tls"], "tls-cert-file": pem, "tls-key-file": pem}
        options |= {"tls-auth-clients": "no"}
    return [_redis_server(site), *(text for key, value in options.items() for text in (f"--{key}", str(value)))]


def replica(site: Site) -> list[str]:
    return [*redis(site, "replica"), "--replicaof", HOST, str(site.ports["redis"])]


def sentinel(site: Site) -> list[str]:
    file = site.folder / "sentinel.conf"
    watched = (
        f"sentinel monitor mymaster {HOST} {site.ports['redis']} 1\nsentinel down-after-milliseconds mymaster 1000"
    )
    file.write_text(f"bind {HOST}\nport {site.ports['sentinel']}\n{watched}\n")
    return [_redis_server(site), str(file), "--sentinel"]


def _redis_server(site: Site) -> str:
    return str(programs(f"redis-server {'6.2' if site.flavour == 'sunbird' else '8.8'}.*") / "redis-server")


def postgres(site: Site) -> list[str]:
    tools, data = programs("postgresql 18.*"), str(site.folder / "data")
    # Postgres refuses to run as root, so root runs it under another number.
    as_user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    if not Path(data).exists():
        create = [*as_user, str(tools / "initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        subprocess.run(create, check=True, capture_output=True)
    return [*as_user, str(tools / "postgres"), "-D", data, "-h", HOST, "-p", str(site.ports["postgres"]), "-k", ""]


def s3(site: Site) -> list[str]:
    weed, ports = programs("seaweedfs 4.*") / "weed", site.ports
    options = [f"-{part}.port{kind}={ports[f's3_{part}{kind}']}" for part in _WEED_PARTS for kind in ("", ".grpc")]
    options += [f"-s3.port={ports['s3']}", f"-s3.port.grpc={ports['s3.grpc']}", "-s3.port.iceberg=0"]
    identity = {"name": LOGIN, "credentials": [{"accessKey": LOGIN, "secretKey": PASSWORD}], "actions": ["Admin"]}
    (site.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options += [f"-s3.config={site.folder / 's3.json'}"]
    options += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"]
    return [str(weed), "server", f"-dir={site.folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3", *options]


def api(site: Site) -> list[str]:
    ports = (str(site.ports[name]) for name in ("api", "cassandra"))
    return [sys.executable, "-m", "cache_platform.sandbox.api", *ports]


_WEED_PARTS = ("master", "volume", "filer")
LAUNCHERS = {f.__name__: f for f in (cassandra, zookeeper, kafka, redis, api, replica, sentinel, postgres, s3)}
USUAL = ("cassandra", "kafka", "redis", "api")
PORT_NAMES = [
    *(*LAUNCHERS, "cassandra_storage", "kafka_controller", "kafka_tls", "redis_tls", "s3.grpc"),
    *(f"s3_{part}{kind}" for part in _WEED_PARTS for kind in ("", ".grpc")),
]

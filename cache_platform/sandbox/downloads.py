"""Fetches the servers' programs, once per machine: Redis, Java and Maven from conda-forge, the jars through Maven."""

import asyncio
import os
import re
import ssl
import subprocess
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12
from filelock import FileLock
from platformdirs import user_cache_path

from cache_platform.errors import PlatformError
from cache_platform.progress import counting

JAVA = ("openjdk 17.*", "maven 3.9.*")


def programs(*specs: str) -> Path:
    """The `bin` folder of an environment that holds these conda-forge packages."""

    async def install(folder: Path) -> None:
        import rattler  # slow to load, and needed only once

        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, folder, cache_dir=folder.parent / "packages", show_progress=True)

    return _once(specs, lambda folder: asyncio.run(install(folder))) / "bin"


def classpath(*artifacts: str) -> str:
    """A Java class path of these `group:artifact:version` and all that they depend on."""

    def fetch(folder: Path) -> None:
        dependency = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
        (folder / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>server</artifactId>"
            f"<version>1</version><dependencies>{''.join(dependency.format(*a.split(':')) for a in artifacts)}"
            "</dependencies></project>"
        )
        command = ["mvn", "-B", "dependency:copy-dependencies", "-DoutputDirectory=lib", "-DincludeScope=runtime"]
        _run_maven(command, folder)

    return f"{_once(artifacts, fetch)}/lib/*"


def java_environment() -> dict[str, str]:
    """An environment in which `java` and `mvn` are ours, and trust the certificates that Python trusts."""
    tools = programs(*JAVA)
    store = tools.parent / "trusted.p12"
    # conda-forge's Java brings its own certificates, which a company's TLS proxy is not among.
    authorities = ssl.create_default_context(cafile=certifi.where())
    authorities.load_default_certs()
    trusted = []
    for der in authorities.get_ca_certs(binary_form=True):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # a few old roots break RFC 5280
            trusted.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), None))
    store.write_bytes(pkcs12.serialize_java_truststore(trusted, BestAvailableEncryption(b"changeit")))
    return os.environ | {
        "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}",
        "JAVA_HOME": str(tools.parent / "lib" / "jvm"),
        "MAVEN_OPTS": f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=changeit",
    }


def _run_maven(command: list[str], folder: Path) -> None:
    log = folder / "maven.log"
    with (
        subprocess.Popen(command, cwd=folder, env=java_environment(), stdout=subprocess.PIPE, text=True) as maven,
        log.open("w") as kept,
        counting("files downloaded") as advance,
    ):
        for line in maven.stdout or ():
            kept.write(line)
            advance("Downloaded from" in line)
    if maven.returncode:
        raise PlatformError(f"Maven could not download the server's jars. See {log}.")


def _once(names: tuple[str, ...], fetch: Callable[[Path], None]) -> Path:
    folder = user_cache_path("cache-platform") / re.sub(r"[^\w.]+", "-", "_".join(n.split(":", 1)[-1] for n in names))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "complete").exists():
            print(f"Downloading {', '.join(names)} (only this once)", file=sys.stderr)
            fetch(folder)
            (folder / "complete").touch()
    return folder

"""A throwaway certificate authority, and a certificate from it for the secured sandbox's servers."""

from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, load_pem_private_key, pkcs12

STORE_PASSWORD = "changeit"


def certificates(home: Path) -> Path:
    """The folder with `ca.pem`, and the servers' key and certificate as `server.pem` and `server.p12`."""
    folder = home / "certificates"
    if not (folder / "ca.pem").exists():
        folder.mkdir(exist_ok=True)
        authority = trustme.CA()
        server = authority.issue_cert("127.0.0.1")
        server.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        key = load_pem_private_key(server.private_key_pem.bytes(), None)
        certificate = x509.load_pem_x509_certificate(server.cert_chain_pems[0].bytes())
        encryption = BestAvailableEncryption(STORE_PASSWORD.encode())
        store = pkcs12.serialize_key_and_certificates(b"server", key, certificate, None, encryption)  # type: ignore[arg-type]
        (folder / "server.p12").write_bytes(store)
        authority.cert_pem.write_to_path(folder / "ca.pem")
    return folder

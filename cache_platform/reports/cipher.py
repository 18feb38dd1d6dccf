"""Decrypts contacts as Sunbird's user service encrypts them: three rounds of base64(AES-128-ECB(prefix + text))."""

from itertools import accumulate

import polars as pl
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from cache_platform.errors import PlatformError
from cache_platform.settings import Settings, variable

_AES = Cipher(algorithms.AES(b"ThisAsISerceKtey"), modes.ECB())  # a public constant of Sunbird's
_ROUNDS = 3
_BREAKS = r"\s|\\[nr]"  # exports sometimes spell a line break with a backslash
_CIPHERTEXT = r"^[A-Za-z0-9+/]{60,}={0,2}$"  # the shortest is 64 long; no address or number looks like this


def decrypted(contacts: pl.Series, settings: Settings) -> pl.Series:
    """Contacts that are stored in clear pass through."""
    places = contacts.str.replace_all(_BREAKS, "").str.contains(_CIPHERTEXT).arg_true()
    if places.is_empty():
        return contacts
    prefix, texts = settings.need("encryption_key").encode(), contacts.gather(places)
    try:
        for _ in range(_ROUNDS):
            texts = _one_round(texts, prefix)
    except (ValueError, pl.exceptions.PolarsError):
        raise PlatformError(f"A contact does not decrypt. Check {variable('encryption_key')}.") from None
    return contacts.clone().scatter(places, texts)


def _one_round(texts: pl.Series, prefix: bytes) -> pl.Series:
    # ECB has no state between blocks, so one call decrypts them all.
    blobs: list[bytes] = texts.str.replace_all(_BREAKS, "").str.decode("base64").to_list()
    if any(not blob or len(blob) % 16 for blob in blobs):
        raise ValueError
    plain, ends = _AES.decryptor().update(b"".join(blobs)), list(accumulate(map(len, blobs)))
    parts = [plain[start : end - plain[end - 1]] for start, end in zip([0, *ends], ends, strict=False)]
    if not all(part.startswith(prefix) for part in parts) or not all(1 <= plain[end - 1] <= 16 for end in ends):
        raise ValueError
    return pl.Series([part[len(prefix) :].decode() for part in parts], dtype=pl.String)

"""Keeps a log quick to read, however long it grows.

Each append spreads over the whole ring, and a reader opens every file that overlaps its span. Left alone, reading a log
would take time in its files times its spans. So files of a kind are merged as soon as they make a crowd: small ones
into a larger one, and full ones into narrower ones. A row is rewritten once each time that its log grows about tenfold.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from cache_platform.stores.delta import File, Table, pieces_in
from cache_platform.stores.folders import ConflictError
from cache_platform.stores.ledger import Ledger
from cache_platform.stores.ring import Span

CROWD = 12  # files


def compact(table: Table, ledger: Ledger) -> None:
    """It gives way to whoever else is rewriting the logs of this ledger's cache."""
    if _crowd(table.files) and (lease := ledger.rewriting()).take():
        with lease.kept(), suppress(ConflictError):
            while crowd := _crowd(table.files):
                table.rewrite(crowd, table.without_superseded)


def _crowd(files: Sequence[File]) -> list[File] | None:
    """Enough files of one kind to merge: small ones of like size, or full ones in the same aligned span."""
    kinds: defaultdict[int | Span, list[File]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.span):
        smallness = math.floor(-math.log(pieces_in([file]), CROWD))
        kind = kinds[smallness if smallness > 0 else file.span.aligned]
        kind.append(file)
        if len(kind) == CROWD:
            return kind
    return None

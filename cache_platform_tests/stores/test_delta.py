import os
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError
from upath import UPath

from cache_platform.errors import OutageError, PlatformError
from cache_platform.stores.delta import Table
from cache_platform.stores.folders import ConflictError
from cache_platform.stores.unlogged import Unlogged
from cache_platform_tests.world import once_before


def log(folder):
    return Table(UPath(folder), "log", {"token": pl.Int64})


def tokens(folder):
    return sorted(log(folder).scan().collect()["token"])


def test_a_slow_rewrite_keeps_what_was_appended_meanwhile(tmp_path):
    updater = log(tmp_path)
    updater.append(pl.DataFrame({"token": [-2, -1]}))
    files = (upkeep := log(tmp_path)).files
    for number in range(40):
        updater.append(pl.DataFrame({"token": [number]}))
    upkeep.rewrite(files, lambda rows: rows.filter(token=-1))
    updater.append(pl.DataFrame({"token": [40]}))
    assert tokens(tmp_path) == list(range(-1, 41))


def test_a_late_compaction_cannot_bring_back_rows_that_were_erased(tmp_path):
    updater = log(tmp_path)
    for number in range(2):
        updater.append(pl.DataFrame({"token": [number]}))
    assert len(updater.files) == 2
    (upkeep := log(tmp_path)).rewrite(upkeep.files, lambda rows: rows.filter(token=1))
    with pytest.raises(ConflictError):
        updater.rewrite(updater.files, lambda rows: rows)
    assert tokens(tmp_path) == [1]


def test_rows_that_a_failed_flush_held_go_with_the_next(tmp_path):
    unlogged = Unlogged(log(folder := tmp_path / "data"))
    unlogged.add(pl.DataFrame({"token": [1]}))
    folder.touch()
    with pytest.raises(OutageError):
        unlogged.flush()
    folder.unlink()
    unlogged.add(pl.DataFrame({"token": [2]}))
    unlogged.flush(), unlogged.flush()
    assert tokens(folder) == [1, 2]


def test_a_folder_that_all_share_is_not_made_private(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(PlatformError, match="DATA_DIR"):
        log(tmp_path).append(pl.DataFrame({"token": [1]}))
    assert tmp_path.stat().st_mode & 0o777 == 0o777


@pytest.mark.parametrize("last", ["append", "vacuum"])
def test_all_that_was_committed_outlives_a_power_cut(tmp_path, monkeypatch, last):
    synced, identity = set(), attrgetter("st_ino", "st_size")
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(identity(os.fstat(descriptor))))
    table = log(tmp_path)
    for number in range(101):  # past deltalake's own checkpoint
        table.append(pl.DataFrame({"token": [number]}))
    if last == "vacuum":
        table.rewrite(table.files[:2], lambda rows: rows)
        table.vacuum(datetime.now(UTC))
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        if identity(file.stat()) not in synced:
            os.truncate(file, file.stat().st_size // 2)
    assert tokens(tmp_path) == list(range(101))


def test_a_vacuum_that_loses_to_a_compaction_is_tried_again(tmp_path, monkeypatch):
    (table := log(tmp_path)).append(pl.DataFrame({"token": [1]}))
    os.utime(table.folder / table.stage(pl.DataFrame({"token": [2]})).name, (0, 0))
    once_before(monkeypatch, DeltaTable, "vacuum", Mock(side_effect=CommitFailedError))
    assert table.vacuum(datetime.now(UTC) - timedelta(days=4)) == 1

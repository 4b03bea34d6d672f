"""Each text's features on disk, shared by all runs. The oldest go when it is full."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Mapping

from dadee_jax.base.errors import InputError
from dadee_jax.base.folders import cache_folder

_log = logging.getLogger(__name__)
_SETTING, _DEFAULT_MB = "DADEE_FEATURE_CACHE_MB", "4096"
_DROPPED_AT_ONCE = 32


class FeatureCache:
    """A cache that cannot be used makes a run slower, and never stops it."""

    def __init__(self) -> None:
        if not (megabytes := os.environ.get(_SETTING) or _DEFAULT_MB).isdecimal():
            raise InputError(f"{_SETTING} must be a whole number, not {megabytes!r}.")
        self._limit = int(megabytes) * 2**20

    def get(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}

        def read(database: sqlite3.Connection) -> None:
            for key in keys:
                found.update(database.execute("SELECT * FROM features WHERE key = ?", [key]))

        self._transact(read)
        return found

    def put(self, values: Mapping[bytes, bytes]) -> None:
        def write(database: sqlite3.Connection) -> None:
            for item in values.items():
                database.execute("INSERT OR REPLACE INTO features VALUES (?, ?)", item)
                while _size(database) > self._limit and _drop_oldest(database):
                    pass

        self._transact(write)

    def _transact(self, work: Callable[[sqlite3.Connection], None]) -> None:
        if self._limit == 0:
            return
        try:
            path = cache_folder("features") / "features.sqlite"
            with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
                database.execute("PRAGMA auto_vacuum = FULL")
                database.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, value)")
                work(database)
        except (OSError, RuntimeError, sqlite3.Error) as error:
            _log.warning("Going on without ~/.cache/dadee_jax/features: %s.", error)
            self._limit = 0


def _size(database: sqlite3.Connection) -> int:
    names = "page_count", "freelist_count", "page_size"
    pages, free, size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
    return int((pages - free) * size)


def _drop_oldest(database: sqlite3.Connection) -> int:
    oldest = f"SELECT rowid FROM features ORDER BY rowid LIMIT {_DROPPED_AT_ONCE}"
    return database.execute(f"DELETE FROM features WHERE rowid IN ({oldest})").rowcount

"""Each text's features on disk, shared by all runs. The oldest go when it is full."""

import logging
import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Collection
from typing import Any

import diskcache

from dadee_jax.base.errors import InputError
from dadee_jax.base.folders import cache_folder

_log = logging.getLogger(__name__)
_SETTING, _DEFAULT_MB = "DADEE_FEATURE_CACHE_MB", "4096"
_USABLE_SHARE = 0.8  # Of the limit. The rest is for the database itself.

Entries = dict[bytes, bytes]


class FeatureCache:
    """A cache that cannot be used makes a run slower, and never stops it.

    Keys and values are bytes, which diskcache stores without pickling. A value that fails its
    checksum counts as missing, so it is computed and stored again.
    """

    def __init__(self, by_default: bool = True) -> None:
        megabytes = os.environ.get(_SETTING) or (_DEFAULT_MB if by_default else "0")
        if not megabytes.isdecimal():
            raise InputError(f"{_SETTING} must be a whole number, not {megabytes!r}.")
        self._limit = int(megabytes) * 2**20
        self._used: dict[bytes, int] = {}  # The bytes of each entry that was found or stored.

    @property
    def is_on(self) -> bool:
        return self._limit > 0

    @property
    def has_room(self) -> bool:
        """If not, a new entry would push out one of the first, which a second pass needs first."""
        return sum(self._used.values()) < _USABLE_SHARE * self._limit

    def get(self, keys: Collection[bytes]) -> Entries:
        found = self._use(lambda cache: {key: cache.get(key, b"") for key in keys})
        sound = {key: x[4:] for key, x in found.items() if x[:4] == _checksum(key, x[4:])}
        self._used |= {key: len(value) for key, value in sound.items()}
        return sound

    def put(self, values: Entries) -> None:
        def write(cache: diskcache.Cache) -> None:
            with cache.transact():
                for key, value in values.items():
                    cache.set(key, _checksum(key, value) + value)
            cache.cull()  # Only now does the cache know its size.

        self._use(write)
        self._used |= {key: len(value) for key, value in values.items()}

    def _use(self, work: Callable[[diskcache.Cache], Any], repairs: bool = True) -> Any:
        if self._limit == 0:
            return {}
        try:
            folder = cache_folder("features")
            with diskcache.Cache(folder, size_limit=self._limit, cull_limit=0) as cache:
                return work(cache)
        except (OSError, RuntimeError, sqlite3.Error, diskcache.Timeout) as error:
            # SQLite raises this very class for damage, and subclasses of it for other faults.
            if repairs and type(error) is sqlite3.DatabaseError:
                _log.warning("The feature cache is damaged, and starts anew: %s.", error)
                shutil.rmtree(folder, ignore_errors=True)
                return self._use(work, repairs=False)
            _log.warning("Going on without ~/.cache/dadee_jax/features: %s.", error)
            self._limit = 0
            return {}


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)

"""Each text's features on disk, shared by all runs. The oldest go when it is full."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterable
from typing import Any

import diskcache

from dadee_jax.base.errors import InputError
from dadee_jax.base.folders import cache_folder

_log = logging.getLogger(__name__)
_SETTING, _DEFAULT_MB = "DADEE_FEATURE_CACHE_MB", "4096"

Entries = dict[bytes, bytes]


class FeatureCache:
    """A cache that cannot be used makes a run slower, and never stops it.

    Keys and values are bytes, which diskcache stores without pickling.
    """

    def __init__(self, by_default: bool = True) -> None:
        megabytes = os.environ.get(_SETTING) or (_DEFAULT_MB if by_default else "0")
        if not megabytes.isdecimal():
            raise InputError(f"{_SETTING} must be a whole number, not {megabytes!r}.")
        self._limit = int(megabytes) * 2**20

    @property
    def is_on(self) -> bool:
        return self._limit > 0

    def get(self, keys: Iterable[bytes]) -> Entries:
        return self._use(lambda cache: {key: x for key in keys if (x := cache.get(key))})

    def put(self, values: Entries) -> None:
        def write(cache: diskcache.Cache) -> None:
            with cache.transact():
                for item in values.items():
                    cache.set(*item)
            cache.cull()  # Only now does the cache know its size.

        self._use(write)

    def _use(self, work: Callable[[diskcache.Cache], Any]) -> Any:
        try:
            if self._limit:
                options = {"size_limit": self._limit, "cull_limit": 0}
                with diskcache.Cache(cache_folder("features"), **options) as cache:
                    return work(cache)
        except (OSError, RuntimeError, sqlite3.Error, diskcache.Timeout) as error:
            _log.warning("Going on without ~/.cache/dadee_jax/features: %s.", error)
            self._limit = 0
        return {}

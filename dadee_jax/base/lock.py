"""Keeps two runs out of one workdir, without letting a dead run keep anyone out."""

import contextlib
import json
import logging
import math
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError

_log = logging.getLogger(__name__)
LOCK_NAME = ".lock"
RENEW_SECONDS = 10.0
LEASE_SECONDS = 45.0


def lock_workdir(workdir: storage.Path) -> contextlib.AbstractContextManager[None]:
    return lease(workdir) if storage.is_remote(workdir) else _file_lock(workdir)


@contextlib.contextmanager
def _file_lock(workdir: storage.Path) -> Iterator[None]:
    """The operating system drops this lock when its process dies, however it dies."""
    lock = filelock.FileLock(workdir / LOCK_NAME, timeout=0)
    with storage.writing(workdir):
        workdir.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _busy(workdir) from None
    try:
        yield
    finally:
        lock.release()


class _Lease:
    """Buckets have no locks. A live run keeps rewriting a file, and a newcomer watches it."""

    def __init__(self, workdir: storage.Path) -> None:
        self._workdir, self.path = workdir, workdir / LOCK_NAME
        self._owner, self._renewed = uuid.uuid4().hex, -math.inf

    def acquire(self) -> None:
        if found := self._read():
            # Watching for a change needs no agreement between two machines' clocks.
            deadline = time.monotonic() + LEASE_SECONDS
            while time.monotonic() < deadline and self._read() == found:
                time.sleep(RENEW_SECONDS / 10)
            if self._read() not in (found, ""):
                raise _busy(self._workdir)
        self._write()
        time.sleep(RENEW_SECONDS / 5)  # If two runs start together, the later write wins.
        self.renew()

    def is_held(self) -> bool:
        return self._owner in self._read()

    def renew(self) -> None:
        if not self.is_held():
            self._renewed = -math.inf
            raise _busy(self._workdir)
        self._write()

    def check(self, written: str) -> None:
        """Renews a stale lease before a write, since another run may have come in an outage."""
        is_stale = time.monotonic() - self._renewed > LEASE_SECONDS - RENEW_SECONDS
        if is_stale and written != str(self.path):
            self.renew()

    def _read(self) -> str:
        return self.path.read_text() if self.path.exists() else ""

    def _write(self) -> None:
        began = time.monotonic()
        storage.write_text(self.path, json.dumps({"owner": self._owner, "time": time.time()}))
        self._renewed = began


@contextlib.contextmanager
def lease(workdir: storage.Path) -> Iterator[None]:
    held, done = _Lease(workdir), threading.Event()

    def keep_renewing() -> None:
        while not done.wait(RENEW_SECONDS):
            try:
                held.renew()
            except Exception as error:  # Whatever it was, the next try may work.
                _log.warning("Could not renew the lock on %s: %s", workdir, error)

    held.acquire()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    storage.fences[str(workdir)] = held.check
    try:
        yield
    finally:
        del storage.fences[str(workdir)]
        done.set()
        renewer.join()
        with contextlib.suppress(Exception):  # A lease that is left behind runs out.
            if held.is_held():
                storage.remove(held.path)


def _busy(workdir: storage.Path) -> InputError:
    return InputError(f"Another run is writing to {workdir}. Stop it, or choose another --workdir.")

"""Keeps two runs out of one workdir, without letting a dead run keep anyone out."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError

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


@contextlib.contextmanager
def lease(workdir: storage.Path) -> Iterator[None]:
    """Buckets have no locks. A live run keeps rewriting a file, and a newcomer watches it."""
    path, owner, done = workdir / LOCK_NAME, uuid.uuid4().hex, threading.Event()

    def read() -> str:
        return path.read_text() if path.exists() else ""

    def renew() -> None:
        storage.write_text(path, json.dumps({"owner": owner, "time": time.time()}))

    def keep_renewing() -> None:
        while not done.wait(RENEW_SECONDS):
            with contextlib.suppress(InputError):  # The next try comes within the lease.
                renew()

    if found := read():
        # Watching for a change needs no agreement between two machines' clocks.
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline and read() == found:
            time.sleep(RENEW_SECONDS / 10)
        if read() not in (found, ""):
            raise _busy(workdir)
    renew()
    time.sleep(RENEW_SECONDS / 5)  # Of two that start together, the later write wins.
    if owner not in read():
        raise _busy(workdir)
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        storage.remove(path)


def _busy(workdir: storage.Path) -> InputError:
    return InputError(f"Another run is writing to {workdir}. Stop it, or choose another --workdir.")

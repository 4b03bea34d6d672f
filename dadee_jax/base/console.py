"""What the two commands share: messages on stderr, and errors without tracebacks."""

import argparse
import contextlib
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

from dadee_jax.base.errors import InputError
from dadee_jax.base.storage import is_failure


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno > logging.INFO else ""
        return prefix + record.getMessage()


class _Terminated(KeyboardInterrupt):
    exit_status = 128 + signal.SIGTERM


@contextlib.contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """Ends as Ctrl-C does, so that partial files are removed."""

    def stop(*_: object) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():  # It alone gets signals.
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


def run_command(command: Callable[[], None]) -> int:
    """Runs `command` and gives its exit status: 2 for a mistake of the user's."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' texts need more than the locale may have.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger, handler = logging.getLogger("dadee_jax"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Orbax puts a handler on the root logger, which would echo ours.
    try:
        command()
        sys.stdout.flush()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return int(getattr(stop, "exit_status", 130))
    except BrokenPipeError:  # `| head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if not is_failure(error):  # Such as a path that is too long, or a bucket that is down.
            raise
        print(f"error: {error}", file=sys.stderr)
        return 2
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0

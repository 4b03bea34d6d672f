"""Lets training save before it obeys SIGTERM or Ctrl-C."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import TypeVar

from dadee_jax.base.console import handling_signals

T = TypeVar("T")


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint. It may have reached another host only."""

    def __init__(self, received: list[int]) -> None:
        super().__init__(
            "Stopped after saving. The same command, less any --restart-from, carries on."
        )
        self.exit_status = 128 + (received[0] if received else signal.SIGTERM)


class _Abandoned(BaseException):
    pass


class Signals:
    def __init__(self) -> None:
        self.received: list[int] = []
        self._abandons = False

    def unless_signalled(self, work: Callable[[], T]) -> T | None:
        """Runs long work that changes no state, and drops it the moment that a signal comes."""
        try:
            try:
                self._abandons = True
                return None if self.received else work()
            finally:
                self._abandons = False
        except _Abandoned:
            return None

    def note(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt  # A second Ctrl-C stops at once.
        self.received.append(number)
        if self._abandons:
            raise _Abandoned


@contextlib.contextmanager
def deferred_signals() -> Iterator[Signals]:
    signals = Signals()
    with handling_signals(signals.note, signal.SIGINT, signal.SIGTERM):
        yield signals

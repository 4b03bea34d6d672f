"""Lets training save before it obeys SIGTERM or Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint. It may have reached another host only."""

    def __init__(self, received: list[int]) -> None:
        super().__init__("Stopped after saving. The same command carries on from here.")
        self.exit_status = 128 + (received[0] if received else signal.SIGTERM)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects signals in the list that it yields. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Python gives handlers to the main thread alone.
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

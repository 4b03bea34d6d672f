"""The errors that end a command with one message and no traceback."""


class InputError(ValueError):
    """A mistake in what the user gave us. The message names the cause."""


class DivergenceError(InputError):
    """Training left the finite numbers, which nearly always means a learning rate too high."""

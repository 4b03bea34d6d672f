"""Defines the errors that end a command with one message and no traceback."""


class InputError(ValueError):
    """The user gave us something wrong. The message names the cause."""


class DivergenceError(InputError):
    """Training gave NaN or infinity, which nearly always means too high a learning rate."""

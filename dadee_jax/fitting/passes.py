"""Remembers full passes, so that no model reads the same texts twice."""

from collections.abc import Callable

from dadee_jax.data.parts import Part
from dadee_jax.exits.outputs import ExitOutputs


class Passes:
    """Of one source model, and of one model that was adapted from it."""

    def __init__(self) -> None:
        self._known: dict[str, dict[tuple[str, bytes], ExitOutputs]] = {"source": {}, "adapt": {}}

    def over(self, part: Part, stage: str, compute: Callable[[], ExitOutputs]) -> ExitOutputs:
        known, key = self._known[stage], (part.inventory.text_fingerprint, part.rows.tobytes())
        if key not in known:
            known[key] = compute()
        return known[key]

    def forget_adapted(self) -> None:
        self._known["adapt"].clear()

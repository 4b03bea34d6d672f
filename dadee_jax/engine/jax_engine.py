"""Runs the early-exit loop on tokenised texts, in a small fixed set of shapes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from dadee_jax.data.chunking import MOST_TOKENS
from dadee_jax.data.chunks import Chunks
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import AXIS, Devices, one_ahead, precise_jit
from dadee_jax.engine.early_exit import Batch, Tiling, early_exit
from dadee_jax.engine.first_exit import FirstExit
from dadee_jax.exits.heads import by_domain
from dadee_jax.exits.rules import FULL_DEPTH, ExitPolicy, ExitRule, Patience
from dadee_jax.models.classifier import Classifier, Params

# These are the tokens of a tile and of a batch. A tile is just large enough to fill the device,
# since a layer's last tile is partly empty. An accelerator has a smaller one for small batches.
CPU_TOKENS, SMALL_TOKENS, BULK_TOKENS = (384, 32_768), (2048, 32_768), (16_384, 262_144)
_MOST_RUN_SINGLY = 3  # On a CPU, so few texts in a bucket do not pay for a tile.
_EXIT_ROWS = 12  # A CPU reads an exit's weights for so many rows, since each computes little.


for _kind in (ExitPolicy, Patience):  # As pytrees, so that a new threshold needs no compiling.
    jax.tree_util.register_dataclass(_kind)


def bucket_widths(max_length: int, is_cpu: bool = True) -> list[int]:
    """16, 32, ... 128, then four steps to each doubling.

    On an accelerator, compiling costs more than padding does, so each width doubles the last.
    """
    widths = [16 if is_cpu else 32]
    while (last := widths[-1]) < max_length:
        widths.append(last + max(16, 2 ** last.bit_length() // 8) if is_cpu else 2 * last)
    return [*widths[:-1], max_length]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Constant:
    """Carries a rule that is no pytree through jit, as part of the program."""

    rule: ExitRule

    def should_exit(self, probabilities: Array, layer: Array) -> Array:
        return self.rule.should_exit(probabilities, layer)


class JaxEngine:
    """The predictor's `Engine` on the devices of this host."""

    def __init__(
        self, classifier: Classifier, params: Params, max_length: int, has_chunks: bool = False
    ) -> None:
        self._classifier, self._has_chunks = classifier, has_chunks
        self._devices = Devices.local()
        heads = {part: x for part, x in params.items() if part in ("exits", "carry")}
        encoder = classifier.as_multiplied(params["encoder"])
        self._params = self._devices.put_state({**heads, "encoder": encoder})
        self._widths = bucket_widths(max_length, self._devices.is_cpu)
        self._first_exit = FirstExit(params) if "ngrams" in params else None
        # Every policy is widened to this, so that one program serves them all.
        domains = len(by_domain(params["exits"]["layers_0"]["bias"], 1))
        self._policy_shape = domains, classifier.num_exits, classifier.num_classes

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _params=state["_devices"].put_state(state["_params"]))

    def run(self, tokens: Tokens, rule: ExitRule) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities [texts, classes] and the layers that ran, in the order of `tokens`."""
        first_logits = self._first_exit.logits(tokens) if self._first_exit else None
        chunks = Chunks.of(tokens)
        logits = np.zeros((len(chunks.tokens), self._classifier.num_classes), np.float32)

        def send(indices: np.ndarray, rule: ExitRule) -> np.ndarray:
            known = None if first_logits is None else first_logits[chunks.texts[indices]]
            logits[indices], layers = self._run_chunks(chunks.tokens.subset(indices), known, rule)
            return layers

        exit_layers = send(chunks.firsts, rule)
        # The last exit is linear, so its logits are the mean of those for each chunk.
        reads_on = exit_layers == self._classifier.architecture.num_layers
        send(np.setdiff1d(np.flatnonzero(reads_on[chunks.texts]), chunks.firsts), FULL_DEPTH)
        at_exit = np.where(reads_on[:, None], chunks.mean(logits), logits[chunks.firsts])
        return self._classifier.label_space.probabilities(at_exit), exit_layers

    def warmup(self, rule: ExitRule) -> None:
        """Compiles every shape that `run` can use with this kind of rule."""
        if self._first_exit:
            self._first_exit.warmup(MOST_TOKENS if self._has_chunks else self._widths[-1])
        shapes = {shape for width in self._widths for _, shape in self._shapes(width)}
        for shape, own in itertools.product(shapes, [rule] + [FULL_DEPTH] * self._has_chunks):
            jax.block_until_ready(self._launcher(own)(shape, self._empty(shape)))

    def _run_chunks(
        self, tokens: Tokens, first_logits: np.ndarray | None, rule: ExitRule
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logits at each one's exit, and the layers that ran."""
        logits = np.zeros((len(tokens), self._classifier.num_classes), np.float32)
        exit_layers, launch = np.zeros(len(tokens), np.int32), self._launcher(rule)

        def launched() -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
            for shape, texts in self._plan(tokens.lengths):
                rows, batch = self._fill(shape, tokens, texts)
                if first_logits is not None:
                    batch.first_logits[rows] = first_logits[texts]
                yield texts, rows, launch(shape, batch)

        for texts, rows, results in one_ahead(launched()):
            logits[texts], exit_layers[texts] = (np.asarray(x)[rows] for x in results)
        return logits, exit_layers

    def _plan(self, lengths: np.ndarray) -> Iterator[tuple[Tiling, np.ndarray]]:
        buckets, devices = np.searchsorted(self._widths, lengths), self._devices
        widest = buckets.max(initial=0)
        if not devices.is_cpu and len(lengths) * self._widths[widest] <= SMALL_TOKENS[0]:
            buckets[:] = widest  # One tile costs less than one for each width.
        for bucket in np.unique(buckets):
            texts, shapes = np.flatnonzero(buckets == bucket), self._shapes(self._widths[bucket])
            while len(texts):
                shape = next(x for most, x in shapes if len(texts) <= most * devices.count)
                taken, texts = np.split(texts, [shape.capacity * devices.count])
                yield shape, taken

    def _shapes(self, width: int) -> list[tuple[float, Tiling]]:
        """Returns a bucket's shapes, each after the most texts a device that it is chosen for."""

        def tiling(tile_tokens: int, batch_tokens: int, least_rows: int = 1) -> Tiling:
            tile = max(1, tile_tokens // width)
            turn = tile * math.ceil(least_rows / tile)
            return Tiling(width, tile, turn, max(turn, batch_tokens // (tile * width) * tile))

        if self._devices.is_cpu:
            bulk = tiling(*CPU_TOKENS, _EXIT_ROWS)
            return [(_MOST_RUN_SINGLY, Tiling(width, 1, 1, 1)), (math.inf, bulk)]
        # One text leaves an accelerator idle at any width, so one program serves them all.
        single, small = Tiling(self._widths[-1], 1, 1, 1), tiling(*SMALL_TOKENS)
        return [(1, single), (small.capacity, small), (math.inf, tiling(*BULK_TOKENS))]

    def _empty(self, shape: Tiling) -> Any:
        rows = shape.capacity * self._devices.count
        texts = (np.zeros(size, np.int32) for size in ((rows, shape.width), rows, rows, rows))
        logits = np.zeros((rows, *self._policy_shape[1:]), np.float32) if self._first_exit else None
        return Batch._make([*texts, logits])

    def _fill(self, shape: Tiling, tokens: Tokens, texts: np.ndarray) -> tuple[np.ndarray, Any]:
        # Dealt out like cards, so that every device gets an equal share of a part-filled batch.
        turn, device = np.divmod(np.arange(len(texts)), self._devices.count)
        rows, batch = device * shape.capacity + turn, self._empty(shape)
        batch.lengths[rows] = tokens.lengths[texts]
        batch.second_starts[rows] = tokens.second_starts[texts]
        batch.domains[rows] = tokens.domains[texts]
        for row, text in zip(rows, texts, strict=True):
            batch.ids[row, : tokens.lengths[text]] = tokens[text]
        return rows, batch

    def _launcher(self, rule: ExitRule) -> Callable[[Tiling, Batch], Any]:
        # On an accelerator, reading an exit costs less than the branch that would skip it.
        may_skip = self._devices.is_cpu and "carry" not in self._params
        reads_exits = rule != FULL_DEPTH if may_skip else None
        if isinstance(rule, ExitPolicy):
            rule = rule.widened(self._policy_shape)
        elif type(rule) is not Patience:
            rule = _Constant(rule)

        def launch(shape: Tiling, batch: Batch) -> Any:
            program = compiled_loop(self._classifier, shape, self._devices.mesh)
            return program(self._params, rule, reads_exits, batch)

        return launch


@functools.cache
def compiled_loop(classifier: Classifier, shape: Tiling, mesh: Mesh) -> Callable[..., Any]:
    """Each device runs its own loop over its own rows, and none waits for another's texts."""
    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    loop = functools.partial(early_exit, classifier, shape)
    specs = (whole, whole, whole, split)
    return precise_jit(
        jax.shard_map(loop, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    )

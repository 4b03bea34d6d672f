"""Runs the early-exit loop on tokenised texts, in a small fixed set of shapes."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import AXIS, Devices, one_ahead, precise_jit
from dadee_jax.engine.early_exit import Chunk, early_exit
from dadee_jax.exits.heads import NgramExit, by_domain
from dadee_jax.exits.rules import FULL_DEPTH, ExitPolicy, ExitRule, Patience
from dadee_jax.models.classifier import Classifier, Params

# A tile is just large enough to fill the device, since a layer's last tile is partly empty.
CPU_TILE_TOKENS, CPU_CHUNK_TOKENS = 384, 32_768
ACCELERATOR_TILE_TOKENS, ACCELERATOR_CHUNK_TOKENS = 16_384, 262_144
_MOST_RUN_SINGLY = 3  # Fewer texts than this in a bucket do not pay for a tile.


for _kind in (ExitPolicy, Patience):  # As pytrees, so that a new threshold needs no compiling.
    jax.tree_util.register_dataclass(_kind)


class Tiling(NamedTuple):
    width: int
    tile: int
    capacity: int  # Rows on each device.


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

    def __init__(self, classifier: Classifier, params: Params, max_length: int) -> None:
        self._classifier = classifier
        self._devices = Devices.local()
        self._params = self._devices.put_state(_for_inference(params, classifier.dtype))
        self._widths = bucket_widths(max_length, self._devices.is_cpu)
        self._ngrams = NgramExit(params["ngrams"]) if "ngrams" in params else None
        # Every policy is widened to this, so that one program serves them all.
        domains = len(by_domain(params["exits"]["layers_0"]["bias"], 1))
        self._policy_shape = domains, classifier.num_exits, classifier.num_classes

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _params=state["_devices"].put_state(state["_params"]))

    def run(self, tokens: Tokens, rule: ExitRule) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities [texts, classes] and the layers that ran, in the order of `tokens`."""
        probabilities = np.zeros((len(tokens), self._classifier.num_classes), np.float32)
        exit_layers, launch = np.zeros(len(tokens), np.int32), self._launcher(rule)

        def launched() -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
            for shape, texts in self._plan(tokens.lengths):
                rows, chunk = self._fill(shape, tokens, texts)
                yield texts, rows, launch(shape, chunk)

        for texts, rows, results in one_ahead(launched()):
            probabilities[texts], exit_layers[texts] = (np.asarray(x)[rows] for x in results)
        return probabilities, exit_layers

    def warmup(self, rule: ExitRule) -> None:
        """Compiles every shape that `run` can use with this kind of rule."""
        for shape in {f(x) for x in self._widths for f in (self._single_shape, self._bulk_shape)}:
            jax.block_until_ready(self._launcher(rule)(shape, self._empty(shape)))

    def _plan(self, lengths: np.ndarray) -> Iterator[tuple[Tiling, np.ndarray]]:
        buckets = np.searchsorted(self._widths, lengths)
        for bucket in np.unique(buckets):
            texts, width = np.flatnonzero(buckets == bucket), self._widths[bucket]
            few = len(texts) <= _MOST_RUN_SINGLY * self._devices.count
            shape = self._single_shape(width) if few else self._bulk_shape(width)
            room = shape.capacity * self._devices.count
            for start in range(0, len(texts), room):
                yield shape, texts[start : start + room]

    def _single_shape(self, width: int) -> Tiling:
        """One text leaves an accelerator idle at any width, so one program serves them all."""
        return Tiling(width if self._devices.is_cpu else self._widths[-1], 1, 1)

    def _bulk_shape(self, width: int) -> Tiling:
        if self._devices.is_cpu:
            tile_tokens, chunk_tokens = CPU_TILE_TOKENS, CPU_CHUNK_TOKENS
        else:
            tile_tokens, chunk_tokens = ACCELERATOR_TILE_TOKENS, ACCELERATOR_CHUNK_TOKENS
        tile = max(1, tile_tokens // width)
        return Tiling(width, tile, tile * max(1, chunk_tokens // (tile * width)))

    def _empty(self, shape: Tiling) -> Any:
        rows = shape.capacity * self._devices.count
        texts = (np.zeros(size, np.int32) for size in ((rows, shape.width), rows, rows, rows))
        logits = np.zeros((rows, *self._policy_shape[1:]), np.float32) if self._ngrams else None
        return Chunk._make([*texts, logits])

    def _fill(self, shape: Tiling, tokens: Tokens, texts: np.ndarray) -> tuple[np.ndarray, Chunk]:
        # Dealt out like cards, so that every device gets an equal share of a part-filled chunk.
        turn, device = np.divmod(np.arange(len(texts)), self._devices.count)
        rows, chunk = device * shape.capacity + turn, self._empty(shape)
        chunk.lengths[rows] = tokens.lengths[texts]
        chunk.second_starts[rows] = tokens.second_starts[texts]
        chunk.domains[rows] = tokens.domains[texts]
        for row, text in zip(rows, texts, strict=True):
            chunk.ids[row, : tokens.lengths[text]] = tokens[text]
        if self._ngrams:
            chunk.ngram_logits[rows] = self._ngrams.logits(tokens.subset(texts))
        return rows, chunk

    def _launcher(self, rule: ExitRule) -> Callable[[Tiling, Chunk], Any]:
        reads_exits = "carry" in self._params or rule != FULL_DEPTH
        if isinstance(rule, ExitPolicy):
            rule = rule.widened(self._policy_shape)
        elif type(rule) is not Patience:
            rule = _Constant(rule)

        def launch(shape: Tiling, chunk: Chunk) -> Any:
            program = compiled_loop(self._classifier, shape.tile, self._devices.mesh)
            return program(self._params, rule, reads_exits, chunk)

        return launch


@functools.cache
def compiled_loop(classifier: Classifier, tile: int, mesh: Mesh) -> Callable[..., Any]:
    """Each device runs its own loop over its own rows, and none waits for another's texts."""
    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    loop = functools.partial(early_exit, classifier, tile)
    specs = (whole, whole, whole, split)
    return precise_jit(
        jax.shard_map(loop, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    )


def _for_inference(params: Params, dtype: str) -> Params:
    """Casts the encoder's matrices once, instead of in every call."""

    def cast(path: Any, x: Any) -> Any:
        return x.astype(dtype) if path[-1].key == "kernel" and x.dtype != dtype else x

    on_device = {part: x for part, x in params.items() if part in ("exits", "carry")}
    return {**on_device, "encoder": jax.tree.map_with_path(cast, params["encoder"])}

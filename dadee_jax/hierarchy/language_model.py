"""Defines the model that `dadee_jax.load` returns for a hierarchy run."""

import logging
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from more_itertools import chunked

from dadee_jax.base.errors import InputError
from dadee_jax.base.progress import progress_bar
from dadee_jax.base.schema import Count, Whole, checked
from dadee_jax.data.tokens import uncut
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.loading import checked_weights
from dadee_jax.exits.predictor import checked_texts
from dadee_jax.hierarchy.blocks import Stream
from dadee_jax.hierarchy.decoder import Decoder
from dadee_jax.hierarchy.path_search import largest_first, path_matrix, search_weights
from dadee_jax.models.classifier import compute_dtype
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.tree.routing import best_leaves, domain_votes

Texts = str | Iterable[str]
WeightedPaths = dict[tuple[str, ...], list[float]]
_BLOCKS_AT_ONCE = 64
_TOKENS_PER_WEIGHT = 10  # By rule of thumb, a search overfits with fewer tokens than this.
_log = logging.getLogger(__name__)


class LanguageModel:
    """Runs frozen GPT-2 with a tree of adapters. It never changes, so threads can share it."""

    task = "hierarchy"

    def __init__(self, folder: RunFolder) -> None:
        self._config = config = folder.read_tree_config()
        self._decoder = Decoder(config.architecture, Devices.local(), compute_dtype(config.dtype))
        self._backbone = checked_weights(folder, "tree")
        self._adapters = checked_weights(folder, "train")
        self._text_tokenizer = uncut(folder.read_tokenizer())
        self._router = folder.read_router()

    @property
    def domains(self) -> list[str]:
        return list(self._config.domains)

    def route(self, texts: Texts, paths: int = 2) -> list[list[str]]:
        """Finds where in the tree a domain belongs.

        Args:
            texts: A string or an iterable of strings, taken together as one domain.
            paths: How many paths to give. There are fewer if fewer leaves get votes.

        Returns:
            The paths, best first, each as the trained domains of its leaf.
        """
        leaves = self._leaves(self._stream(texts), paths)
        return [list(self._config.tree.domains[leaf]) for leaf in leaves]

    def route_by_loss(self, texts: Texts, blocks: int = 16) -> WeightedPaths:
        """Finds the weights of the paths under which a few of a domain's blocks are likeliest.

        Args:
            texts: A string or an iterable of strings, taken together as one domain.
            blocks: How many evenly spaced blocks to read. Each is read about seven times.

        Returns:
            Each path's weights in the layers, by the domains of its leaf, largest mean first.
        """
        blocks = checked(Count, blocks, "blocks")
        tree, sample = self._config.tree, self._stream(texts).sample(blocks)
        paths = path_matrix([tree.mixture([leaf]) for leaf in tree.leaves], self._adapters)
        tokens, count = int(sample.real.sum()), len(self._adapters) * len(paths)
        if tokens < _TOKENS_PER_WEIGHT * count:
            _log.warning(
                "%d tokens are too few to choose %d weights. They will flatter these texts, and "
                "may hurt others. Give more text, or route by votes.",
                tokens,
                count,
            )
        weights = search_weights(self._decoder, self._backbone, self._adapters, sample, paths)
        return largest_first([tuple(tree.domains[leaf]) for leaf in tree.leaves], weights)

    def perplexity(
        self, texts: Texts, paths: int | Sequence[Sequence[str]] | Mapping[Any, Any] = 2
    ) -> float:
        """Returns the exponential of the mean cross-entropy of every token.

        Args:
            texts: A string or an iterable of strings, taken together as one domain.
            paths: How many routed paths to average, or what `route` or `route_by_loss` gave. 0 is
                GPT-2 without adapters.
        """
        stream, total = self._stream(texts), 0.0
        losses: Callable[..., np.ndarray]
        if isinstance(paths, Mapping):
            losses = partial(self._decoder.losses_by_layer, weights=self._weighted(paths))
        else:
            is_count = isinstance(paths, numbers.Number)
            leaves = self._leaves(stream, paths) if is_count else self._named(paths)
            mixture = self._config.tree.mixture(leaves)
            losses = partial(self._decoder.losses_through, mixture=mixture)
        with progress_bar("perplexity", len(stream), "block") as bar:
            for indices in chunked(range(len(stream)), _BLOCKS_AT_ONCE):
                blocks = stream.take(np.array(indices))
                total += losses(self._backbone, self._adapters, blocks).sum()
                bar.update(len(indices))
        return float(np.exp(total / stream.tokens))

    def _weighted(self, weights: Mapping[Any, Any]) -> np.ndarray:
        """Returns node weights [layers, nodes], from each path's one weight or one a layer."""
        table = np.zeros((layers := len(self._adapters), len(weights)))
        for column, (path, given) in enumerate(weights.items()):
            name = f"The weight of {path!r}"
            values = checked(tuple[float, ...], np.ravel(given).tolist(), name)
            if len(values) not in (1, layers):
                raise InputError(f"{name} must be 1 number or {layers}, not {len(values)}.")
            table[:, column] = values
        leaves = [self._named([[x] if isinstance(x, str) else x]) for x in weights]
        return table @ path_matrix([*map(self._config.tree.mixture, leaves)], self._adapters)

    def _stream(self, texts: Texts) -> Stream:
        def single() -> Iterable[str]:
            for text in checked_texts(texts):
                if not isinstance(text, str):
                    raise InputError("A language model takes single texts, not pairs.")
                yield text

        tokens = self._text_tokenizer.encode(text for text in single() if text)
        if not tokens.lengths.any():
            raise InputError("There is no text to route or to score.")
        return Stream(tokens, self._config.separator, self._config.max_length)

    def _leaves(self, stream: Stream, paths: object) -> list[int]:
        if (count := checked(Whole, paths, "paths")) == 0:
            return []
        blocks = stream.sample(self._config.routing_blocks)
        found = self._decoder.representations(self._backbone, blocks)
        votes = domain_votes(self._router, self._config.domains, found)
        return best_leaves(self._config.tree, votes, count)

    def _named(self, paths: Any) -> list[int]:
        def is_path(path: Any) -> bool:
            is_list = isinstance(path, list | tuple) and bool(path)
            return is_list and all(x in self.domains for x in path)

        if not isinstance(paths, list | tuple) or not all(map(is_path, paths)):
            raise InputError(
                f"paths must be a number, or lists of domains from {', '.join(self.domains)}, "
                f"such as [[{self.domains[0]!r}]], not {paths!r}."
            )
        return list(dict.fromkeys(self._config.tree.leaf_of(x) for path in paths for x in path))


def read_language_model(folder: RunFolder) -> LanguageModel:
    manifest = folder.read_manifest()
    if manifest.get("task") != "hierarchy":
        raise InputError(f"{folder.path} is a classifier, not a hierarchy run. See dadee predict.")
    if "train" not in manifest["stages"]:
        raise InputError(
            f"{folder.path} has not finished training. Run its command again to resume."
        )
    enable_compile_cache()
    return LanguageModel(folder)

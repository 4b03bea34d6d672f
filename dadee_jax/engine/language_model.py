"""The model that `dadee_jax.load` returns for a hierarchy run."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from more_itertools import chunked

from dadee_jax.base.errors import InputError
from dadee_jax.base.progress import progress_bar
from dadee_jax.data.blocks import Stream
from dadee_jax.data.tokens import TextTokenizer
from dadee_jax.engine.decoder import Decoder, as_paths
from dadee_jax.exits.predictor import checked_texts
from dadee_jax.models.classifier import Params
from dadee_jax.run_folder.configs import TreeConfig
from dadee_jax.tree.routing import Router, best_leaves, domain_votes

Texts = str | Iterable[str]
_BLOCKS_AT_ONCE = 64


class LanguageModel:
    """Frozen GPT-2 with a tree of adapters. It never changes, so threads can share it."""

    task = "hierarchy"

    def __init__(
        self,
        decoder: Decoder,
        weights: Sequence[Params],  # The backbone's, then the adapters'.
        text_tokenizer: TextTokenizer,
        tree_config: TreeConfig,
        router: Router,
    ) -> None:
        self._decoder, (self._backbone, self._adapters) = decoder, weights
        self._text_tokenizer = text_tokenizer
        self._config = tree_config
        self._router = router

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

    def perplexity(self, texts: Texts, paths: int | Sequence[Sequence[str]] = 2) -> float:
        """The exponential of the mean cross-entropy of every token.

        Args:
            texts: A string or an iterable of strings, taken together as one domain.
            paths: How many routed paths to average, or paths as `route` gives them. 0 is GPT-2
                without adapters.
        """
        stream, tree = self._stream(texts), self._config.tree
        is_count = isinstance(paths, numbers.Number)
        leaves = self._leaves(stream, paths) if is_count else self._named(paths)
        total, adapters = 0.0, self._adapters if leaves else None
        with progress_bar("perplexity", len(stream), "block") as bar:
            for indices in chunked(range(len(stream)), _BLOCKS_AT_ONCE):
                mixtures = [tree.mixture(leaves)] * len(indices)
                slots = tree.longest_path * len(leaves)
                along = as_paths(mixtures, slots) if leaves else None
                blocks = stream.take(np.array(indices))
                total += self._decoder.all_losses(self._backbone, adapters, blocks, along).sum()
                bar.update(len(indices))
        return float(np.exp(total / stream.tokens))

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

    def _leaves(self, stream: Stream, count: object) -> list[int]:
        if not isinstance(count, numbers.Integral) or isinstance(count, bool) or count < 0:
            raise InputError(f"paths must be a whole number, 0 or more, not {count!r}.")
        if count == 0:
            return []
        found = self._decoder.representations(
            self._backbone, stream.sample(self._config.routing_blocks)
        )
        return best_leaves(
            self._config.tree, domain_votes(self._router, self._config.domains, found), int(count)
        )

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

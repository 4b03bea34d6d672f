"""The model that `dadee_jax.load` returns for a hierarchy run."""

import dataclasses
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dadee_jax.data.blocks import Stream
from dadee_jax.data.tokens import TextEncoder
from dadee_jax.errors import InputError
from dadee_jax.hierarchy.decoder import Decoder, as_paths
from dadee_jax.hierarchy.routing import Router, best_leaves, domain_votes
from dadee_jax.hierarchy.tree import Tree
from dadee_jax.inference.predictor import checked_texts
from dadee_jax.iteration import chunks
from dadee_jax.models.classifier import Params
from dadee_jax.models.encoder import Architecture
from dadee_jax.progress import progress_bar

Texts = str | Iterable[str]
_BLOCKS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True)
class TreeCard:
    """Everything but arrays that an answer depends on: model.json."""

    backbone: str
    architecture: Architecture
    dtype: str
    max_length: int
    separator: int
    routing_blocks: int
    domains: list[str]  # Those that were trained on.
    tree: Tree


class LanguageModel:
    """Frozen GPT-2 with a tree of adapters. It never changes, so threads can share it."""

    task = "hierarchy"

    def __init__(
        self,
        decoder: Decoder,
        weights: tuple[Params, Params],
        text_encoder: TextEncoder,
        card: TreeCard,
        router: Router,
    ) -> None:
        self._decoder, (self._backbone, self._adapters) = decoder, weights
        self._text_encoder, self._card, self._router = text_encoder, card, router

    @property
    def domains(self) -> list[str]:
        return list(self._card.domains)

    def route(self, texts: Texts, paths: int = 2) -> list[list[str]]:
        """The best paths for these texts taken as one domain, each as its leaf's domains."""
        leaves = self._leaves(self._stream(texts), paths)
        return [list(self._card.tree.domains[leaf]) for leaf in leaves]

    def perplexity(self, texts: Texts, paths: int | Sequence[Sequence[str]] = 2) -> float:
        """Through so many routed paths, or paths as `route` gives them. 0 is plain GPT-2."""
        stream, tree = self._stream(texts), self._card.tree
        leaves = (
            self._leaves(stream, paths) if isinstance(paths, numbers.Number) else self._named(paths)
        )
        total, adapters = 0.0, self._adapters if leaves else None
        with progress_bar("perplexity", len(stream), "block") as bar:
            for indices in chunks(range(len(stream)), _BLOCKS_AT_ONCE):
                mixtures, slots = (
                    [tree.mixture(leaves)] * len(indices),
                    tree.longest_path * len(leaves),
                )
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

        tokens = self._text_encoder.encode(text for text in single() if text)
        if not tokens.lengths.any():
            raise InputError("There is no text to route or to score.")
        return Stream(tokens, self._card.separator, self._card.max_length)

    def _leaves(self, stream: Stream, count: object) -> list[int]:
        if not isinstance(count, numbers.Integral) or isinstance(count, bool) or count < 0:
            raise InputError(f"paths must be a whole number, 0 or more, not {count!r}.")
        if count == 0:
            return []
        card = self._card
        found = self._decoder.representations(self._backbone, stream.sample(card.routing_blocks))
        return best_leaves(card.tree, domain_votes(self._router, card.domains, found), int(count))

    def _named(self, paths: Any) -> list[int]:
        def is_path(path: object) -> bool:
            return (
                isinstance(path, list | tuple)
                and bool(path)
                and all(x in self.domains for x in path)
            )

        if not isinstance(paths, list | tuple) or not all(map(is_path, paths)):
            raise InputError(
                f"paths must be a number, or lists of domains from {', '.join(self.domains)}, "
                f"such as [[{self.domains[0]!r}]], not {paths!r}."
            )
        return list(dict.fromkeys(self._card.tree.leaf_of(x) for path in paths for x in path))

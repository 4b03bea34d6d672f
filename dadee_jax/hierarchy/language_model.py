"""Defines the model that `dadee_jax.load` returns for a hierarchy run."""

import logging
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from more_itertools import chunked

from dadee_jax.base.errors import InputError
from dadee_jax.base.progress import progress_bar
from dadee_jax.base.schema import Count, NonNegative, Seed, Whole, checked
from dadee_jax.data.tokens import uncut
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.weights import checked_weights
from dadee_jax.exits.predictor import checked_texts
from dadee_jax.hierarchy.blocks import Stream
from dadee_jax.hierarchy.decoder import Decoder, mixture_row, repeated, weighted_row
from dadee_jax.hierarchy.generation import Sampling, generate_ids
from dadee_jax.hierarchy.node_adapters import Paths
from dadee_jax.hierarchy.path_search import largest_first, path_matrix, search_weights
from dadee_jax.hierarchy.spelling import continuation, opening_ids, own_ids
from dadee_jax.hierarchy.text_scores import token_log_probabilities
from dadee_jax.models.precision import compute_dtype
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.tree.routing import best_leaves, domain_votes

Texts = str | Iterable[str]
WeightedPaths = dict[tuple[str, ...], list[float]]
PathChoice = int | Sequence[Sequence[str]] | Mapping[Any, Any]
_BLOCKS_AT_ONCE = 64
_TOKENS_PER_WEIGHT = 10  # By rule of thumb, a search overfits with fewer tokens than this.
_log = logging.getLogger(__name__)


class LanguageModel:
    """A frozen decoder with a tree of adapters. Nothing in it changes, so threads can share it."""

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

    def perplexity(self, texts: Texts, paths: PathChoice = 2) -> float:
        """Returns the exponential of the mean cross-entropy of every token.

        Args:
            texts: A string or an iterable of strings, taken together as one domain.
            paths: How many routed paths to average, or what `route` or `route_by_loss` gave. 0 is
                the backbone without adapters.
        """
        stream, total = self._stream(texts), 0.0
        (row,) = self._rows([stream], paths)
        with progress_bar("perplexity", len(stream), "block") as bar:
            for indices in chunked(range(len(stream)), _BLOCKS_AT_ONCE):
                blocks, rows = stream.take(np.array(indices)), repeated(row, len(indices))
                losses = self._decoder.all_losses(self._backbone, self._adapters, blocks, rows)
                total += losses.sum()
                bar.update(len(indices))
        return float(np.exp(total / stream.tokens))

    def log_probabilities(self, texts: Texts, paths: PathChoice = 2) -> list[np.ndarray]:
        """Scores each text on its own, as the start of a document.

        Args:
            texts: A string or an iterable of strings. One that is longer than the backbone's
                positions is read in blocks of that length.
            paths: As for `perplexity`, but a number routes each text by itself.

        Returns:
            For each text, the natural logarithm of each token's probability after those before it.
        """
        singles, tokenizer = list(_single_texts(texts)), self._text_tokenizer.backend
        opening = opening_ids(tokenizer) or [self._config.separator]
        ids = [opening + self._own_ids(text, f"Text {i}") for i, text in enumerate(singles)]
        rows = self._rows([*map(self._stream, singles)], paths)
        scores = token_log_probabilities(self._decoder, self._backbone, self._adapters, ids, rows)
        return [values[len(opening) - 1 :] for values in scores]

    def generate(
        self,
        prompt: str,
        paths: PathChoice = 2,
        max_new_tokens: int = 20,
        temperature: float = 0,
        seed: int = 0,
    ) -> str:
        """Continues a text.

        Args:
            prompt: The text to continue. With the new tokens, it must fit the backbone's positions.
            paths: As for `perplexity`. A number routes the prompt.
            max_new_tokens: The most tokens to add. The end of a document stops them sooner.
            temperature: Divides the logits before a token is drawn. 0 takes the likeliest token.
            seed: Fixes the draws.

        Returns:
            The new text, without the prompt.
        """
        if not isinstance(prompt, str):
            raise InputError(f"prompt must be one string, not {type(prompt).__name__}.")
        sampling = Sampling(
            max_new_tokens=checked(Count, max_new_tokens, "max_new_tokens"),
            temperature=checked(NonNegative, temperature, "temperature"),
            seed=np.uint32(checked(Seed, seed, "seed")),
            stop=self._config.separator,
        )
        (prompt,), tokenizer = _single_texts(prompt), self._text_tokenizer.backend
        ids = opening_ids(tokenizer) + self._own_ids(prompt, "The prompt")
        if len(ids) + sampling.max_new_tokens > (limit := self._config.architecture.max_length):
            raise InputError(
                f"The prompt's {len(ids):,} tokens and max_new_tokens={max_new_tokens} do not fit "
                f"the backbone's {limit:,} positions. Shorten the prompt, or ask for fewer tokens."
            )
        (row,) = self._rows([self._stream(prompt)], paths)
        new = generate_ids(self._decoder, self._backbone, self._adapters, row, ids, sampling)
        return continuation(tokenizer, ids, new)

    def _rows(self, streams: Sequence[Stream], paths: PathChoice) -> list[Paths | None]:
        """Returns one row of paths for each stream. Only a number makes them differ."""
        if isinstance(paths, Mapping):
            return [weighted_row(self._weighted(paths))] * len(streams)
        if isinstance(paths, numbers.Number):
            routes = [self._leaves(stream, paths) for stream in streams]
        else:
            routes = [self._named(paths)] * len(streams)
        return [mixture_row(self._config.tree.mixture(x), self._adapters) for x in routes]

    def _own_ids(self, text: str, name: str) -> list[int]:
        ids = own_ids(self._text_tokenizer.backend, text)
        if not text.strip() or not ids:
            raise InputError(f"{name} is blank.")
        return ids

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
        tokens = self._text_tokenizer.encode(text for text in _single_texts(texts) if text)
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


def _single_texts(texts: Texts) -> Iterable[str]:
    for text in checked_texts(texts):
        if not isinstance(text, str):
            raise InputError("A language model takes single texts, not pairs.")
        yield text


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

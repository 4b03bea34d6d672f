"""What model.json holds. Old folders must open, so a new field needs a default."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from dadee_jax.data.chunking import MOST_TOKENS
from dadee_jax.data.label_space import LabelSpace, label_space
from dadee_jax.data.tokens import TextTokenizer
from dadee_jax.models.architecture import Architecture
from dadee_jax.tree.related import paths_of
from dadee_jax.tree.tree import Tree


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """Everything but the weights that a prediction depends on: model.json."""

    backbone: str
    architecture: Architecture
    label_names: list[str]
    pairs: bool
    pooling: str
    max_length: int
    truncation: str
    dtype: str
    early_exits: bool = True
    frozen: bool = False  # If so, the encoder never trained, and an exit on n-grams precedes it.
    prefix: str = ""
    domains: list[str] = dataclasses.field(default_factory=list)  # Each has its own exits.
    domain_column: str | None = None
    tree: Tree | None = None
    # Whether exit 0 may list words that few training texts held, as before format version 5.
    lists_rare_words: bool = False
    multi_label: bool = False  # If so, a text has any number of labels, and each logit is log-odds.

    def text_tokenizer(self, backend: Tokenizer) -> TextTokenizer:
        return TextTokenizer(backend, self.max_length, self.truncation, self.prefix)

    @property
    def has_chunks(self) -> bool:
        """Whether a text beyond `max_length` is read whole, in chunks of that size."""
        return self.truncation == "chunks"

    @property
    def most_tokens(self) -> int:
        """Of one text."""
        return MOST_TOKENS if self.has_chunks else self.max_length

    def of_stage(self, summary: Mapping[str, Any]) -> "ModelConfig":
        """A stage's summary may say that its model has only the last exit."""
        return dataclasses.replace(self, early_exits=summary.get("early_exits", self.early_exits))

    @property
    def label_space(self) -> LabelSpace:
        return label_space(self.multi_label)

    @property
    def num_layers(self) -> int:
        return self.architecture.num_layers

    @property
    def first_exit(self) -> int:
        """The layers that run before the first exit."""
        return 0 if self.frozen else 1

    @property
    def depths(self) -> range:
        """The layers that run before each exit."""
        return range(self.first_exit, self.num_layers + 1)

    @functools.cached_property
    def paths(self) -> np.ndarray:
        return paths_of(self.tree, self.domains)

    @property
    def policy_shape(self) -> tuple[int, int, int]:
        return len(self.paths), len(self.depths), len(self.label_names)

    @property
    def reads_token_types(self) -> bool:
        return self.pairs and self.architecture.type_vocab_size > 1

    @property
    def fits_transformers(self) -> bool:
        """Whether its ...ForSequenceClassification can give the answers of the last exit."""
        a = self.architecture
        is_plain = not self.frozen and not self.prefix and not a.adapter_width and not a.is_modern
        has_one_head = not self.domains and not self.multi_label
        return (
            is_plain
            and has_one_head
            and self.pooling == "first"
            and len(self.label_names) <= a.hidden_size
        )


@dataclasses.dataclass(frozen=True)
class DecoderArchitecture(Architecture):
    """A hierarchy's backbone. The defaults are GPT-2's."""

    queries_per_key: int = 1  # So many heads of queries share one head of keys and values.
    tied_head: bool = True  # Whether the logits come from the input embedding.

    @property
    def key_heads(self) -> int:
        return self.num_heads // self.queries_per_key

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_heads


@dataclasses.dataclass(frozen=True)
class TreeConfig:
    """Everything but arrays that an answer depends on: model.json."""

    backbone: str
    architecture: DecoderArchitecture
    dtype: str
    max_length: int
    separator: int
    routing_blocks: int
    domains: list[str]  # Those that were trained on.
    tree: Tree

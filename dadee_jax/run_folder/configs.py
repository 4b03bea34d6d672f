"""What model.json holds. Old folders must open, so a new field needs a default."""

import dataclasses
import functools

import numpy as np
from tokenizers import Tokenizer

from dadee_jax.data.tokens import TextTokenizer
from dadee_jax.tree.related import paths_of
from dadee_jax.tree.tree import Tree


@dataclasses.dataclass(frozen=True)
class Architecture:
    family: str
    vocab_size: int
    type_vocab_size: int
    num_positions: int
    first_position: int  # RoBERTa's positions start after its padding id.
    hidden_size: int
    mlp_size: int
    num_layers: int
    num_heads: int
    activation: str
    norm_epsilon: float
    hidden_dropout: float
    attention_dropout: float
    adapter_width: int = 0  # Each layer has a domain and a task adapter this wide, or none.
    position_buckets: int = 0  # MPNet biases attention by distance, in so many buckets.
    global_every: int = 0  # In ModernBERT, one of so many layers attends to the whole text.
    local_window: int = 0  # The others attend to half so many tokens on either side.
    global_base: float = 0.0  # These are the bases of each kind's rotary positions.
    local_base: float = 0.0
    distance_buckets: int = 0  # DeBERTa has a vector for so many distances in each direction.
    farthest_distance: int = 0  # This falls into the last bucket.
    convolution_width: int = 0  # DeBERTa-v2 has one convolution beside its first layer.

    @property
    def embeds_positions(self) -> bool:
        return not self.is_modern and not self.distance_buckets

    @property
    def is_modern(self) -> bool:
        """Whether it has rotary positions, gated MLPs, no biases, and norms before its blocks."""
        return self.global_every > 0

    @property
    def max_length(self) -> int:
        return self.num_positions - self.first_position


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
    chained_ngrams: bool = False  # If so, its n-grams can be chained into training phrases.
    multi_label: bool = False  # If so, a text has any number of labels, and each logit is log-odds.

    def text_tokenizer(self, backend: Tokenizer) -> TextTokenizer:
        return TextTokenizer(backend, self.max_length, self.truncation, self.prefix)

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
        return is_plain and self.pooling == "first" and len(self.label_names) <= a.hidden_size


@dataclasses.dataclass(frozen=True)
class TreeConfig:
    """Everything but arrays that an answer depends on: model.json."""

    backbone: str
    architecture: Architecture
    dtype: str
    max_length: int
    separator: int
    routing_blocks: int
    domains: list[str]  # Those that were trained on.
    tree: Tree


def has_additions(architecture: Architecture, pooling: str) -> bool:
    """Whether the encoder has modules that its backbone lacks."""
    return architecture.adapter_width > 0 or pooling == "interactive"

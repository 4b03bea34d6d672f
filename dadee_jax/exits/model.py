"""A classifier in memory, whichever library runs it."""

import abc
import dataclasses
from typing import Protocol

import numpy as np

from dadee_jax.data.parts import Part
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitRule, StoredRule
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.tree.text_router import TextRouter, placed


class Engine(Protocol):
    """Runs a model's layers. It must be safe to call from several threads."""

    def run(self, tokens: Tokens, rule: ExitRule) -> tuple[np.ndarray, np.ndarray]:
        """Each text's probabilities [texts, classes] at its exit, and that exit's layer."""

    def warmup(self, rule: ExitRule) -> None:
        """Prepares whatever `run` can need for this kind of rule."""


@dataclasses.dataclass(frozen=True)
class Model(abc.ABC):
    model_config: ModelConfig
    stage: str
    text_tokenizer: TextTokenizer
    rule: StoredRule
    router: TextRouter | None

    @property
    @abc.abstractmethod
    def dtype(self) -> str: ...

    @abc.abstractmethod
    def engine(self) -> Engine: ...

    @abc.abstractmethod
    def outputs(self, tokens: Tokens, max_features: int = 0) -> ExitOutputs:
        """Every exit's logits for every text."""

    def with_rule(self, rule: StoredRule) -> "Model":
        return dataclasses.replace(self, rule=rule)

    def tokenize(self, part: Part) -> Tokens:
        """A file's texts as this model reads them, each in its domain."""
        named = part.domains_in(self.model_config.domains)
        return placed(part.tokenize(self.text_tokenizer), named, self.router)

"""Asks a model of natural language inference whether a sentence is true of a text."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from scipy.special import logsumexp

from dadee_jax.base.errors import InputError
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.models import pretrained
from dadee_jax.models.classifier import Classifier, compute_dtype
from dadee_jax.models.families import FAMILIES
from dadee_jax.models.layers import ACTIVATIONS

_PAIR_TOKENS = 96  # A text and a sentence are cut to so many together, the longer one first.


@dataclasses.dataclass(frozen=True)
class Entailment:
    tokenizer: TextTokenizer
    encoder: FrozenEncoder
    head: dict[str, np.ndarray]
    activation: str
    entails: int  # The output that stands for entailment.

    @classmethod
    def load(cls, name: str, devices: Devices) -> "Entailment":
        a, (names, outputs, entails) = pretrained.load_architecture(name), check_model(name)
        dense, activation, output = (x.removeprefix(FAMILIES[a.family].prefix) for x in names)
        wanted: dict[str, tuple[str, tuple[int, ...]]] = {}
        for ours, theirs, size in (("dense", dense, a.hidden_size), ("output", output, outputs)):
            wanted[f"{theirs}.weight"] = f"{ours}/weight", (size, a.hidden_size)
            wanted[f"{theirs}.bias"] = f"{ours}/bias", (size,)
        found = pretrained.read_tensors(name, wanted, FAMILIES[a.family].prefix)
        classifier = Classifier(a, outputs, "first", compute_dtype("auto"))
        weights = devices.put_state(pretrained.load_encoder(name, a))
        tokenizer = pretrained.load_tokenizer(name, a)[0]
        return cls(
            TextTokenizer(tokenizer, min(_PAIR_TOKENS, a.max_length), "head"),
            FrozenEncoder(classifier, weights, devices, a.num_layers - 1, "reading descriptions"),
            pretrained.checked_tensors(found, wanted, name),
            activation,
            entails,
        )

    def tokenize(self, pairs: Iterable[tuple[str, str]]) -> Tokens:
        return self.tokenizer.encode(pairs)

    def log_odds(self, pairs: Tokens) -> np.ndarray:
        """For each text and sentence, that the sentence is true of the text."""
        head, activate = self.head, (ACTIVATIONS | {"tanh": np.tanh})[self.activation]
        first = self.encoder.encode(pairs).features[:, 0].astype(np.float32)
        inner = np.asarray(activate(first @ head["dense/weight"].T + head["dense/bias"]))
        logits = inner @ head["output/weight"].T + head["output/bias"]
        return logits[:, self.entails] - logsumexp(np.delete(logits, self.entails, 1), axis=1)


def check_model(name: str) -> tuple[tuple[str, str, str], int, int]:
    """The names of its classifier's parts, its number of outputs, and the one for entailment."""
    try:
        config = pretrained.read_config(name, FAMILIES)
    except InputError as error:
        raise InputError(str(error).replace("model.name", "teacher.model")) from error
    entails = [int(i) for i, x in config.id2label.items() if x.lower().startswith("entail")]
    if len(entails) != 1 or (names := FAMILIES[config.model_type].head) is None:
        raise InputError(
            f"teacher.model is {name}, which has no classifier with the label 'entailment' that "
            "can be read. Name an NLI model of the BERT, RoBERTa or DeBERTa families."
        )
    return names, len(config.id2label), entails[0]

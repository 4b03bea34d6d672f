"""Asks a model of natural language inference whether a sentence is true of a text."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.special import logsumexp

from dadee_jax.base.errors import InputError
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import FrozenEncoder
from dadee_jax.models import pretrained
from dadee_jax.models.classifier import Classifier
from dadee_jax.models.families import FAMILIES
from dadee_jax.models.layers import ACTIVATIONS
from dadee_jax.models.precision import compute_dtype, rounds_in_training

_PAIR_TOKENS = 96  # The tokens of a text and a sentence, unless the sentence needs more.


@dataclasses.dataclass(frozen=True)
class Entailment:
    tokenizer: TextTokenizer
    encoder: FrozenEncoder
    head: dict[str, np.ndarray]
    activation: str
    entails: int  # The output that stands for entailment.
    contradicts: int  # The output for contradiction, or for "not entailment" if there are two.
    most_tokens: int  # The longest pair that the model can read.

    @classmethod
    def load(cls, name: str, devices: Devices) -> "Entailment":
        a, (names, outputs, entails) = pretrained.load_architecture(name), check_model(name)
        dense, activation, output = (x.removeprefix(FAMILIES[a.family].prefix) for x in names)
        wanted: dict[str, tuple[str, tuple[int, ...]]] = {}
        for ours, theirs, size in (("dense", dense, a.hidden_size), ("output", output, outputs)):
            wanted[f"{theirs}.weight"] = f"{ours}/weight", (size, a.hidden_size)
            wanted[f"{theirs}.bias"] = f"{ours}/bias", (size,)
        found = pretrained.read_tensors(name, wanted, FAMILIES[a.family].prefix)
        dtype, rounds = compute_dtype("auto"), rounds_in_training("auto", a)
        classifier = Classifier(a, outputs, "first", dtype, rounds_products=rounds)
        weights = devices.put_state(pretrained.load_encoder(name, a))
        tokenizer = pretrained.load_tokenizer(name, a)[0]
        return cls(
            TextTokenizer(tokenizer, min(_PAIR_TOKENS, a.max_length), "head"),
            FrozenEncoder(classifier, weights, devices, a.num_layers - 1, "reading descriptions"),
            pretrained.checked_tensors(found, wanted, name),
            activation,
            entails,
            _contradiction_output(pretrained.read_config(name, FAMILIES).id2label, entails),
            a.max_length,
        )

    def tokenize(self, pairs: Iterable[tuple[str, str]]) -> Tokens:
        """Tokenises pairs of a text and a sentence. Only the text is ever cut."""
        pairs = list(pairs)
        sentences = dict.fromkeys(sentence for _, sentence in pairs)
        length = max([self.tokenizer.max_length, *map(self._pair_length, sentences)])
        return TextTokenizer(self.tokenizer.backend, length, "head").encode(pairs)

    def _pair_length(self, sentence: str) -> int:
        """Returns a length at which `sentence` stays whole: each half of a pair may keep half."""
        backend = self.tokenizer.backend
        special_tokens = backend.num_special_tokens_to_add(is_pair=True)
        sentence_tokens = len(backend.encode(sentence, add_special_tokens=False))
        if sentence_tokens > (allowed := (self.most_tokens - special_tokens) // 2):
            raise InputError(
                f"The description {sentence[:40]!r}... has {sentence_tokens} tokens, and "
                f"teacher.model has room for {allowed} beside a text. Shorten it."
            )
        return 2 * sentence_tokens + special_tokens

    def log_odds(self, pairs: Tokens, against_contradiction: bool = False) -> np.ndarray:
        """Returns, for each text and sentence, the log-odds that the sentence is true of the text.

        The odds are against all other outputs, which suits a choice of one class. For several
        labels a text, `against_contradiction` leaves out "neutral", as transformers' zero-shot
        pipeline does. With two outputs, both are the same.
        """
        head, activate = self.head, (ACTIVATIONS | {"tanh": np.tanh})[self.activation]
        first = self.encoder.encode(pairs).features[:, 0].astype(np.float32)
        inner = np.asarray(activate(first @ head["dense/weight"].T + head["dense/bias"]))
        logits = inner @ head["output/weight"].T + head["output/bias"]
        if against_contradiction:
            return logits[:, self.entails] - logits[:, self.contradicts]
        return logits[:, self.entails] - logsumexp(np.delete(logits, self.entails, 1), axis=1)


def _contradiction_output(labels: Mapping[int, str], entails: int) -> int:
    """Returns the output of that name, or else the one that the zero-shot pipeline takes."""
    named = (int(i) for i, label in labels.items() if label.lower().startswith("contradict"))
    return next(named, len(labels) - 1 if entails == 0 else 0)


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

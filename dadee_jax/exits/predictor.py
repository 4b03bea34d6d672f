"""The model that `dadee_jax.load` returns."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from more_itertools import constrained_batches

from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import NonNegative, checked
from dadee_jax.data.examples import Text, characters, is_blank_text, valid_unicode
from dadee_jax.data.padded import PaddedTokens, padded
from dadee_jax.data.parts import domain_indices
from dadee_jax.data.tokens import Tokens
from dadee_jax.evaluation.answers import confidence_in, named
from dadee_jax.exits.bandit import DEPTH_COST, EXPLORATION, Bandit
from dadee_jax.exits.explanation import Answer, Explanation, explain
from dadee_jax.exits.model import Model
from dadee_jax.exits.promise import abstains, best_answers
from dadee_jax.exits.rules import FULL_DEPTH, ExitRule, as_rule
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.tree.text_router import placed

WINDOW = 2048  # Texts that are read ahead, to be grouped by length.
_WINDOW_CHARACTERS = 8_000_000  # Fewer are read ahead if they are long.
_WIDTH_STEP = 8  # `tokenize` pads to a multiple of this, so that `apply` compiles for few widths.

Exit = ExitRule | float | bool | None
Domain = str | Iterable[str | None] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    label: Any  # A name, or a list of them. A blank text has None, and its probabilities are NaN.
    confidence: float
    exit_layer: int
    probabilities: np.ndarray
    domain: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    labels: list[Any]
    confidences: np.ndarray
    exit_layers: np.ndarray
    probabilities: np.ndarray
    domains: list[str | None] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Prediction]:
        columns = self.confidences.tolist(), self.exit_layers.tolist(), self.probabilities
        return map(Prediction, self.labels, *columns, self.domains or itertools.repeat(None))


def check_rule(rule: ExitRule, config: ModelConfig) -> None:
    if not config.early_exits and rule != FULL_DEPTH:
        raise InputError("This model has only the last exit, so no text can leave early.")


class Predictor:
    """An early-exit text classifier. It never changes, so threads can share it."""

    task = "classification"

    def __init__(self, saved: Model) -> None:
        self._saved, self._engine, self._config = saved, saved.engine(), saved.model_config
        self.num_layers, self.first_exit = self._config.num_layers, self._config.first_exit
        self.multi_label = self._config.multi_label
        self.exit_rule, self.promise = saved.rule, saved.promise

    @classmethod
    def of(cls, saved: Model) -> "Predictor":
        return cls(saved)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the weights once: without the engine, or anything that is cached."""
        return Predictor, (dataclasses.replace(self._saved),)

    @property
    def label_names(self) -> list[str]:
        return list(self._config.label_names)

    @property
    def domains(self) -> list[str]:
        return list(self._config.domains)

    def predict(
        self, texts: str | Iterable[Text], exit: Exit = None, domain: Domain = None
    ) -> Predictions:
        """Classifies texts. Each leaves at the first exit that the rule allows.

        Args:
            texts: A string, or an iterable of strings or of `(text, text_pair)` tuples.
            exit: None for the run's own rule, False for full depth, a confidence threshold from
                0 to 1, or an object with `should_exit(probabilities, layer)`.
            domain: For a model with `domains`: one name, or a name for each text. A text with
                None is routed.

        Returns:
            `labels`, `confidences`, `exit_layers` and `probabilities` [texts, classes], in the
            order of `texts`, and any `domains`. Iterating gives one answer a text. A blank text
            has the label None, and NaN for its probabilities. If the model is `multi_label`, a
            text's label is a list, and its confidence is that of its least certain label.
            Where a promised accuracy makes the model abstain, the label is None too.

        Raises:
            InputError: If an item is no text of the model's kind, a domain is unknown, or the
                model cannot follow `exit`.
        """
        rule = self._rule(exit)
        parts = [self._run(window, rule) for window in self._windows(texts, domain)]
        columns = zip(*parts or [self._run([], rule)], strict=True)
        return self._package(*map(np.concatenate, columns))

    def predict_iter(
        self, texts: str | Iterable[Text], exit: Exit = None, domain: Domain = None
    ) -> Iterator[Prediction]:
        """Like `predict`, with one `Prediction` a text and memory that does not grow."""
        rule, windows = self._rule(exit), self._windows(texts, domain)
        return (one for window in windows for one in self._package(*self._run(window, rule)))

    def predict_online(
        self,
        texts: str | Iterable[Text],
        depth_cost: float = DEPTH_COST,
        exploration: float = EXPLORATION,
    ) -> Iterator[Prediction]:
        """Answers one text at a time, while CeeBERT's bandit learns the threshold from them.

        What it learns lasts as long as the iterator, and the model does not change.

        Args:
            texts: As for `predict`. None is read before the one before it is answered.
            depth_cost: The confidence that running all the layers must gain to be worth it.
            exploration: How long thresholds that have paid less keep being tried.
        """
        depth_cost = checked(NonNegative, depth_cost, "depth_cost")
        exploration = checked(NonNegative, exploration, "exploration")
        exits, at_once = self.num_layers + 1 - self.first_exit, self._rule(0)
        label_space = self._config.label_space
        _, options = label_space.shape(len(self.label_names))
        bandit = Bandit(options, exits, depth_cost, exploration)

        def answer(text: Text) -> Prediction:
            # An engine reports only the exit taken, and the reward needs the first one's too.
            rule = bandit.arms[arm := bandit.next_arm()]
            (first,) = (taken,) = self.predict([text], at_once)
            if is_blank_text(text):
                return first
            before = label_space.confidence(first.probabilities)
            if before < rule.thresholds.item():
                (taken,) = self.predict([text], rule)
            gained = float(label_space.confidence(taken.probabilities) - before)
            bandit.learn(arm, gained, taken.exit_layer - self.first_exit)
            return taken

        return map(answer, checked_texts(texts))

    def explain(
        self, texts: str | Iterable[Text], exit: Exit = None, domain: Domain = None
    ) -> list[Explanation]:
        """Says which words each answer rests on, at the exit that gave it.

        The arguments are those of `predict`. A text costs a pass for each of its different words,
        up to about a hundred.

        Returns:
            For each text, its `(word, weight)` pairs in order, and for a pair those of both texts.
            A weight is how far the answer's log-odds fall when that word is deleted wherever it
            occurs. With several labels, that is summed over the labels that were given.
        """
        rule, config, found = self._rule(exit), self._config, []
        weigh_words = functools.partial(
            explain,
            tokenizer=self._saved.text_tokenizer,
            label_space=config.label_space,
            probabilities_at=functools.partial(self._saved.probabilities_at, self._engine),
        )
        for window in self._windows(texts, domain):
            probabilities, layers, domains = self._run(window, rule)
            answers = best_answers(probabilities, config, self.promise)
            for row, (text, _) in enumerate(window):
                taken = layers[row] - self.first_exit
                answer = Answer(text, domains[row], answers[row], taken, layers[row] > 0)
                found.append([] if is_blank_text(text) else weigh_words(answer))
        return found

    @property
    def params(self) -> dict[str, Any]:
        """The learnt weights, as nested dicts of floating-point JAX arrays."""
        return self._saved.inspector.params

    def tokenize(self, texts: str | Iterable[Text], domain: Domain = None) -> PaddedTokens:
        """The input of `apply`: `ids`, `mask` and `types` [texts, width], and `domains` [texts].

        Texts are prefixed, truncated and routed as in `predict`. The width is a multiple of 8.
        """
        whole = list(itertools.chain.from_iterable(self._windows(texts, domain)))
        tokens = self._encode(*self._checked(whole))
        return padded(tokens, _WIDTH_STEP * math.ceil(tokens.lengths.max(initial=1) / _WIDTH_STEP))

    def apply(self, params: dict[str, Any], tokens: PaddedTokens, attentions: bool = False) -> Any:
        """Runs every layer, as a pure function for `jax.jit`, `grad`, `jvp` and `vmap`.

        Args:
            params: A tree like `params`, or the one that Orbax restores from the run.
            tokens: From `tokenize`.
            attentions: Whether to return the attention weights. Under jit it must be static.

        Returns:
            `logits` [exits, texts, classes], `features` [layers, texts, size], `hidden_states`
            [layers + 1, texts, width, size], and `attentions` [layers, texts, heads, width,
            width] or None. The last two are zero at padding.

        Raises:
            InputError: If an argument has another structure, or the model is an ONNX export.
        """
        return self._saved.inspector.apply(params, tokens, attentions)

    def embed(self, texts: str | Iterable[Text]) -> np.ndarray:
        """[texts, size]: the last layer, pooled as for its exit. A blank text has NaN."""
        inspector = self._saved.inspector
        return self._by_text(lambda tokens: inspector.logits_and_embeddings(tokens)[1], texts, None)

    def exit_probabilities(self, texts: str | Iterable[Text], domain: Domain = None) -> np.ndarray:
        """[texts, exits, classes]: what each exit would answer. A blank text has NaN."""
        logits = self._by_text(self._saved.exit_logits, texts, domain)
        return np.asarray(self._config.label_space.probabilities(logits))

    def warmup(self, exit: Exit = None) -> None:
        """Compiles ahead, so that no later call waits. One call serves every threshold."""
        self._engine.warmup(self._rule(exit))

    def _rule(self, choice: Exit) -> ExitRule:
        check_rule(rule := as_rule(choice, self.exit_rule), self._config)
        return rule

    def _windows(self, texts: Any, domain: Domain) -> Iterator[list[tuple[Text, Any]]]:
        checked = checked_texts(texts)
        if isinstance(domain, Iterable) and not isinstance(domain, str):
            return _in_windows(_paired(checked, domain))
        domain_indices([domain], self._config.domains)
        return _in_windows((text, domain) for text in checked)

    def _encode(self, texts: list[Text], domains: np.ndarray) -> Tokens:
        """A text whose domain is -1 is routed."""
        return placed(self._saved.text_tokenizer.encode(texts), domains, self._saved.router)

    def _checked(self, window: list[tuple[Text, Any]]) -> tuple[list[Text], np.ndarray]:
        """The texts, and the indices of the domains that were named for them."""
        texts = [text for text, _ in window]
        if any(isinstance(text, tuple) != self._config.pairs for text in texts):
            kind = "(text, text_pair) tuples" if self._config.pairs else "single texts, not pairs"
            raise InputError(f"This model was trained on {kind}, and got the other kind.")
        return texts, domain_indices((name for _, name in window), self._config.domains)

    def _run(self, window: list[tuple[Text, Any]], rule: ExitRule) -> tuple[np.ndarray, ...]:
        texts, domains = self._checked(window)
        rows = np.flatnonzero([not is_blank_text(text) for text in texts])
        tokens = self._encode([texts[row] for row in rows], domains[rows])
        probabilities = np.full((len(texts), len(self.label_names)), np.nan, np.float32)
        exit_layers, domains[rows] = np.zeros(len(texts), np.int32), tokens.domains
        probabilities[rows], exit_layers[rows] = self._engine.run(tokens, rule)
        return probabilities, exit_layers, domains

    def _by_text(
        self, compute: Callable[[Tokens], np.ndarray], texts: Any, domain: Domain
    ) -> np.ndarray:
        """What `compute` gives for each text, or NaN for a blank one."""

        def of_window(window: list[tuple[Text, Any]]) -> np.ndarray:
            texts, domains = self._checked(window)
            values = compute(self._encode(texts, domains))
            values[[is_blank_text(text) for text in texts]] = np.nan
            return values

        return np.concatenate([*map(of_window, self._windows(texts, domain))] or [of_window([])])

    def _package(
        self, probabilities: np.ndarray, exit_layers: np.ndarray, domains: np.ndarray
    ) -> Predictions:
        config = self._config
        answers = best_answers(probabilities, config, self.promise)
        confidences = confidence_in(answers, probabilities)
        answers[np.isnan(confidences) | abstains(probabilities, config, self.promise)] = -1
        labels, names = named(answers, config.label_names), named(domains, config.domains)
        return Predictions(
            labels, confidences, exit_layers, probabilities, names if config.domains else None
        )


def _in_windows(items: Iterable[tuple[Text, Any]]) -> Iterator[list[tuple[Text, Any]]]:
    windows = constrained_batches(
        items, _WINDOW_CHARACTERS, WINDOW, lambda item: characters(item[0]), strict=False
    )
    return map(list, windows)


def _paired(texts: Iterator[Text], domains: Iterable[Any]) -> Iterator[tuple[Text, Any]]:
    for text, name in itertools.zip_longest(texts, domains, fillvalue=...):
        if text is ... or name is ...:
            raise InputError("domain must be one name, or have as many items as there are texts.")
        # pandas marks a missing name with NaN.
        yield text, None if isinstance(name, float) and np.isnan(name) else name


def checked_texts(texts: Any) -> Iterator[Text]:
    if isinstance(texts, str):
        texts = [texts]
    # A table or a mapping iterates over its column names, which would be classified silently.
    is_table = isinstance(texts, Mapping) or hasattr(texts, "columns")
    if is_table or isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise InputError(f"Expected a text or a sequence of texts, not {type(texts).__name__}.")
    return (_checked_text(index, item) for index, item in enumerate(texts))


def _checked_text(index: int, item: Any) -> Text:
    if isinstance(item, str):
        return valid_unicode(item)
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if is_pair and all(isinstance(part, str) for part in item):
        return valid_unicode(item[0]), valid_unicode(item[1])
    raise InputError(f"Text {index} must be a string or a pair of strings, not {item!r:.80}.")

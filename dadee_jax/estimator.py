"""The same training, as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dadee_jax.api import load
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.config import load_config, override
from dadee_jax.data.examples import Text
from dadee_jax.data.labels import label_key, tidy_label
from dadee_jax.data.parts import table_in_memory
from dadee_jax.exits.predictor import Predictor, checked_texts
from dadee_jax.fitting.fit import fit
from dadee_jax.fitting.inputs import corpus_for
from dadee_jax.fitting.results import results_of
from dadee_jax.fitting.run import run_classification
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import Settings, validate


class DomainClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier that learns from one domain's labels and adapts to another's texts.

    It trains as `dadee train` does, and needs no files.

    Args:
        model: The backbone's hub name or folder. None is that of `dadee train`.
        method: As the config key.
        class_shares: What is known of the target, as a dict from labels to shares.
        seed: Fixes the splits and everything else that is drawn.
        workdir: Keeps the run and its report there. By default nothing stays but cached features.
        config: Any other config keys, as in `{"model.max_length": 128}`.

    Attributes:
        classes_: The labels, sorted and of their own type.
        results_: What results.json holds.
        model_: The model, as `dadee_jax.load` gives it.

    Example:
        >>> classifier = DomainClassifier().fit(reviews, stars, X_target=tickets)
        >>> answers = classifier.predict(["It arrived broken."])
    """

    def __init__(
        self,
        model: str | None = None,
        method: str = "probe",
        class_shares: Mapping[Any, float] | None = None,
        seed: int = 0,
        workdir: storage.PathLike | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.method, self.class_shares = model, method, class_shares
        self.seed, self.workdir, self.config = seed, workdir, config

    def fit(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        y_target: Any = None,
        domains: Any = None,
        target_domains: Any = None,
    ) -> Self:
        """Trains and adapts.

        Args:
            X: The source's texts, or pairs of texts, in a list, an array or pandas columns.
            y: Their labels.
            X_target: Texts of the domain to adapt to.
            y_target: Labels for some of those, and None or NaN for the rest.
            domains: The name of each source text's domain, for one model of many domains.
            target_domains: The same for `X_target`. Texts without are one domain, "target".

        Raises:
            InputError: If an input is of the wrong kind or length, or too small to learn from.
        """
        source, labels = _texts(X), _labels(y, "y")
        target = [] if X_target is None else _texts(X_target)
        known = [None] * len(target) if y_target is None else _labels(y_target, "y_target")
        places = [None if x is None else _labels(x, "domains") for x in (domains, target_domains)]
        for name, texts, given in (
            *(("y", source, labels), ("y_target", target, known)),
            *(("domains", source, places[0]), ("target_domains", target, places[1])),
        ):
            if given is not None and len(texts) != len(given):
                raise InputError(f"{name} has {len(given):,} labels for {len(texts):,} texts.")
        if None in labels:
            raise InputError(f"y has no label at position {labels.index(None)}.")
        classes = _classes(labels, known)
        names = dict(zip(classes.tolist(), _names(classes), strict=True))
        tables = {
            "source.path": table_in_memory("X", source, [*map(names.get, labels)], places[0]),
            "target.path": table_in_memory("X_target", target, None, places[1]),
        }
        if rows := [row for row, label in enumerate(known) if label is not None]:
            columns: Any = target, [*map(names.get, known)], places[1]
            few = (x and [x[row] for row in rows] for x in columns)
            tables["target.labelled_path"] = table_in_memory("y_target", *few)
        paths = {key: x.table.name for key, x in tables.items() if target or key == "source.path"}
        if places != [None, None]:
            paths["source.domain_column"] = "domain"
        corpus = corpus_for(settings := self._settings(paths, names), [*tables.values()])
        if lost := set(names.values()) - set(corpus.label_names):
            raise InputError(f"The class {min(lost)} has only empty texts.")
        if self.workdir is None:
            fitted = fit(settings, corpus)
            self.results_, self.model_ = results_of(fitted), Predictor.of(fitted.model())
        else:
            self.results_ = run_classification(settings, corpus, RunFolder(self.workdir))
            self.model_ = load(self.workdir)
        self._columns = [self.model_.label_names.index(name) for name in names.values()]
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any, domains: Any = None) -> np.ndarray:
        """[texts, classes], at each text's exit and in the order of `classes_`.

        A model of many domains routes the texts that `domains` does not name.
        """
        check_is_fitted(self, "classes_")
        found = self.model_.predict(_texts(X), domain=domains)
        return found.probabilities[:, self._columns].astype(np.float64)

    def predict(self, X: Any, domains: Any = None) -> np.ndarray:
        """One of `classes_` for each text."""
        answers = self.predict_proba(X, domains).argmax(1)
        return self.classes_[answers]

    def _settings(self, paths: dict[str, str], names: dict[Any, str]) -> Settings:
        config = load_config("auto")
        keys = {"method": self.method, "seed": self.seed, **(self.config or {}), **paths}
        if self.model is not None:
            keys["model.name"] = self.model
        for key, value in keys.items():
            override(config, key, value)
        values = config.to_dict()  # A ConfigDict allows no dots in names, which labels may have.
        if self.class_shares is not None:
            if not isinstance(self.class_shares, Mapping):
                raise InputError(f"class_shares must be a dict, not {self.class_shares!r}.")
            shares = {names.get(k, repr(k)): float(x) for k, x in self.class_shares.items()}
            values["target"]["class_shares"] = shares
        return validate(values)


def _texts(given: Any) -> list[Text]:
    if isinstance(given, str):
        raise InputError("Expected a sequence of texts, not one string.")
    if getattr(given, "ndim", 1) == 2 and given.shape[1] <= 2:
        rows = np.asarray(given, object)
        given = (rows[:, 0] if given.shape[1] == 1 else rows).tolist()
    texts = list(checked_texts(given))
    if len({type(text) for text in texts}) > 1:
        raise InputError("Some texts are pairs and some are not.")
    return texts


def _labels(given: Any, name: str) -> list[Any]:
    """With None for every kind of missing value."""
    if (values := np.asarray(given, object)).ndim != 1:
        raise InputError(f"{name} must be a sequence with one label a text.")
    plain = (x.item() if isinstance(x, np.generic) else x for x in values)
    # NaN is not equal to itself, and pandas' NA gives no truth value at all.
    return [x if (x == x) is True and x != "" else None for x in plain]


def _classes(labels: list[Any], known: list[Any]) -> np.ndarray:
    # The source's spelling comes first, since pandas turns 1 into 1.0 beside a missing value.
    distinct = dict.fromkeys([*labels, *(x for x in known if x is not None)])
    try:
        return np.array(sorted(distinct))
    except TypeError as error:
        raise InputError(f"The labels must be of one type: {error}.") from error


def _names(classes: np.ndarray) -> list[str]:
    """As they print, unless a file's reader would change or merge any. Then their numbers."""
    names = [str(x) for x in classes.tolist()]
    survive = all(tidy_label(x) == x for x in names) and len({*map(label_key, names)}) == len(names)
    return names if survive else [str(number) for number in range(len(names))]

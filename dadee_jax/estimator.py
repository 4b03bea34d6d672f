"""The same training, as a scikit-learn estimator."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dadee_jax.api import load, run
from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.config import load_config, override
from dadee_jax.data.examples import Text
from dadee_jax.data.labels import label_key, tidy_label
from dadee_jax.exits.predictor import checked_texts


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

    def fit(self, X: Any, y: Any, X_target: Any = None, y_target: Any = None) -> Self:
        """Trains and adapts.

        Args:
            X: The source's texts, or pairs of texts, in a list, an array or pandas columns.
            y: Their labels.
            X_target: Texts of the domain to adapt to.
            y_target: Labels for some of those, and None or NaN for the rest.

        Raises:
            InputError: If an input is of the wrong kind or length, or too small to learn from.
        """
        source, labels = _texts(X), _labels(y, "y")
        target = [] if X_target is None else _texts(X_target)
        known = [None] * len(target) if y_target is None else _labels(y_target, "y_target")
        for name, texts, given in (("y", source, labels), ("y_target", target, known)):
            if len(texts) != len(given):
                raise InputError(f"{name} has {len(given):,} labels for {len(texts):,} texts.")
        if None in labels:
            raise InputError(f"y has no label at position {labels.index(None)}.")
        classes = _classes(labels, known)
        names = dict(zip(classes.tolist(), _names(classes), strict=True))
        files: dict[str, list[tuple[Text, str | None]]] = {
            "source.path": [(x, names[label]) for x, label in zip(source, labels, strict=True)],
            "target.path": [(x, None) for x in target],
            "target.labelled_path": [
                (x, names[k]) for x, k in zip(target, known, strict=True) if k is not None
            ],
        }
        with tempfile.TemporaryDirectory() as scratch:
            paths = {key: _write(Path(scratch, f"{key}.jsonl"), x) for key, x in files.items() if x}
            workdir = self.workdir or Path(scratch, "run")
            self.results_ = run(self._config(paths, names), workdir)
            self.model_ = load(workdir)
        if lost := set(names.values()) - set(self.model_.label_names):
            raise InputError(f"The class {min(lost)} has only empty texts.")
        self._columns = [self.model_.label_names.index(name) for name in names.values()]
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes], at each text's exit and in the order of `classes_`."""
        check_is_fitted(self, "classes_")
        return self.model_.predict(_texts(X)).probabilities[:, self._columns].astype(np.float64)

    def predict(self, X: Any) -> np.ndarray:
        """One of `classes_` for each text."""
        answers = self.predict_proba(X).argmax(1)
        return self.classes_[answers]

    def _config(self, paths: dict[str, str], names: dict[Any, str]) -> Any:
        config = load_config("auto")
        keys = {"method": self.method, "seed": self.seed, **(self.config or {}), **paths}
        if self.model is not None:
            keys["model.name"] = self.model
        for key, value in keys.items():
            override(config, key, str(value))
        values = config.to_dict()  # A ConfigDict allows no dots in names, which labels may have.
        if self.class_shares is not None:
            if not isinstance(self.class_shares, Mapping):
                raise InputError(f"class_shares must be a dict, not {self.class_shares!r}.")
            shares = {names.get(k, repr(k)): float(x) for k, x in self.class_shares.items()}
            values["target"]["class_shares"] = shares
        return values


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


def _write(path: Path, rows: Iterable[tuple[Text, str | None]]) -> str:
    with path.open("w", encoding="utf-8") as file:
        for text, label in rows:
            cells = (
                {"text": text} if isinstance(text, str) else {"text": text[0], "text_pair": text[1]}
            )
            print(json.dumps(cells | ({"label": label} if label else {})), file=file)
    return str(path)

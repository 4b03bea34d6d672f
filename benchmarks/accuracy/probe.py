"""`probe` on the paper's 30 pairs, on skewed targets and on other jobs, beside simpler models.

Each fold of a target is scored by a model that adapted and calibrated on the other folds. The
first fold is the very run that `dadee train` makes. Every domain is encoded once.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

import dadee_jax
from benchmarks.common import tfidf_model
from dadee_jax.base.storage import write_json
from dadee_jax.data import splits
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Inventory
from dadee_jax.data.parts import Part, in_source_classes, read_inventory
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.frozen import frozen_features
from dadee_jax.evaluation.scores import class_shares, label_scores
from dadee_jax.exits.calibration import calibrate
from dadee_jax.exits.linear_exits import NgramExit, feature_logits
from dadee_jax.exits.rules import StoredRule, answers_under
from dadee_jax.fitting.backbone import conventions
from dadee_jax.fitting.registry import with_method_defaults
from dadee_jax.models import pretrained
from dadee_jax.models.classifier import Classifier, compute_dtype
from dadee_jax.settings import DEFAULT_DATA_DIR, Settings, validate
from dadee_jax.students.ridge import Encoded, fit_exits
from dadee_jax.teachers.linear import Examples, Probe, Target, fit_teacher

DOMAINS = ("books", "dvd", "electronics", "kitchen", "airline", "imdb")
SKEWS = {"even": None, "mostly negative": 0, "mostly positive": 1}
FOLDS = 5


class Texts(NamedTuple):
    texts: np.ndarray
    hashes: np.ndarray
    labels: np.ndarray
    tokens: Tokens
    features: np.ndarray

    def take(self, rows: np.ndarray) -> "Texts":
        plain = self.texts, self.hashes, self.labels
        return Texts._make(
            [*(x[rows] for x in plain), self.tokens.subset(rows), self.features[rows]]
        )


class Reader:
    """Reads and encodes labelled files as a run with these settings does."""

    def __init__(self, settings: Settings) -> None:
        model, self._settings = settings.model, settings
        a = pretrained.load_architecture(model.name)
        pooling, prefix = conventions(settings)
        backend = pretrained.load_tokenizer(model.name, a)[0]
        self.tokenizer = TextTokenizer(backend, model.max_length, model.truncation, prefix)
        self.classifier = Classifier(a, 2, pooling, compute_dtype(model.dtype))
        self.encoder = Devices.local().put_state(pretrained.load_encoder(model.name, a))

    def __call__(self, path: str, names: list[str] | None = None) -> tuple[Texts, list[str]]:
        found = read_inventory(self._settings, path, Request(labels="required"))
        names = names or found.label_names
        return self._encoded(
            found, in_source_classes(Part(found, np.arange(len(found))), names)
        ), names

    def unlabelled(self, path: str) -> Texts:
        found = read_inventory(self._settings, path, Request(labels="ignored"))
        return self._encoded(found, found.labels)

    def _encoded(self, found: Inventory, labels: Any) -> Texts:
        texts = np.array([x.text for x in found.select(np.arange(len(found)))], object)
        tokens = self.tokenizer.encode(texts)
        features = frozen_features(self.classifier, self.encoder, tokens, Devices.local())
        return Texts(texts, found.hashes, labels, tokens, features)


class Source:
    """A labelled domain, split as a run splits it, with the models that need no target."""

    def __init__(self, settings: Settings, domain: Texts, names: list[str]) -> None:
        self.settings, self.names, self.hashes = settings, names, domain.hashes
        parts = splits.stratified_split(
            domain.hashes, domain.labels, settings.source.validation_share, settings.seed
        )
        self.train, self.validation = [domain.take(rows) for rows in parts]

    @functools.cached_property
    def _baselines(self) -> tuple[Any, Probe, Probe]:
        tfidf = tfidf_model().fit(self.train.texts, self.train.labels)
        return tfidf, self.teacher(layers=slice(-1, None)), self.teacher()

    def teacher(self, target: Target | None = None, layers: slice = slice(None)) -> Probe:
        train, validation = (
            Examples(x.features[:, layers], x.labels) for x in (self.train, self.validation)
        )
        target, weighting = target or Target(train.features[:0]), self.settings.train.class_weights
        return fit_teacher(train, validation, target, len(self.names), weighting)

    def baselines(self, test: Texts) -> dict[str, np.ndarray]:
        tfidf, last_layer, unadapted = self._baselines
        return {
            "tfidf": tfidf.predict(test.texts),
            "last_layer": last_layer.logits(test.features[:, -1:]).argmax(1),
            "unadapted": unadapted.logits(test.features).argmax(1),
        }

    def adapted(
        self, target: Texts, shares: np.ndarray | None = None, labelled: Examples | None = None
    ) -> tuple[Callable[[Texts], np.ndarray], StoredRule]:
        """The model, as a function that gives a full pass, and its rule."""
        exit_settings, seed = self.settings.exit, self.settings.seed
        share, limit = exit_settings.calibration_share, exit_settings.max_calibration_examples
        rows, held_out = splits.hash_split(target.hashes, share, limit, seed, "exit")
        held_out = held_out[~np.isin(target.hashes[held_out], self.hashes)]
        seen = target.take(rows)
        ours, theirs = (Encoded(x.tokens, x.features) for x in (self.train, seen))
        params = fit_exits(self.teacher(Target(seen.features, shares, labelled)), ours, theirs)

        def probabilities(x: Texts) -> np.ndarray:
            logits = NgramExit(params["ngrams"]).logits(x.tokens) + feature_logits(
                params, x.features
            )
            return softmax(logits, axis=-1)

        unlabelled = probabilities(target.take(held_out))
        return probabilities, calibrate(unlabelled, self.names, exit_settings, 0)[0]


def by_folds(
    source: Source, target: Texts, shares: np.ndarray | None = None, folds: int = FOLDS
) -> dict[str, Any]:
    """The scores on the first `folds` fifths of the target."""
    fold_of = (FOLDS * splits.draws(target.hashes, source.settings.seed, "test")).astype(int)
    tests = [np.flatnonzero(fold_of == fold) for fold in range(folds)]
    parts = []
    for fold, rows in enumerate(tests):
        model, rule = source.adapted(target.take(np.flatnonzero(fold_of != fold)), shares)
        found = model(target.take(rows))
        parts.append([found[:, -1].argmax(1), *answers_under(rule, found, 0)])
    (teacher, early, layers), scored = np.concatenate(parts, 1), target.take(np.concatenate(tests))
    answers = source.baselines(scored) | {"teacher": teacher, "early_exit": early}
    scores = {name: label_scores(x, scored.labels, source.names) for name, x in answers.items()}
    return {
        "texts": len(early),
        "num_layers": target.features.shape[1],
        "mean_exit": round(layers.mean(), 3),
        "disagreement": round(np.mean(early != teacher), 4),
        **{
            key: {name: round(x[key], 4) for name, x in scores.items()}
            for key in ("accuracy", "macro_f1")
        },
    }


def skewed(target: Texts, common: int | None) -> Texts:
    """All of that class, and a ninth as many of the other."""
    if common is None:
        return target
    many, few = np.flatnonzero(target.labels == common), np.flatnonzero(target.labels != common)
    return target.take(np.sort(np.r_[many, splits.sample(few, target.hashes, len(many) // 9, 0)]))


def measure(
    settings: Settings, pairs: list[str], skews: list[str], jobs: list[Path]
) -> Iterator[tuple[str, str, Any]]:
    """The name of each setting and of its pair or job, and the scores."""
    read = functools.cache(reader := Reader(settings))
    sources = functools.cache(lambda path: Source(settings, *read(path)))
    for job in jobs:
        source = sources(str(job / "source.csv"))
        target = reader(str(job / "target.csv"), source.names)[0]
        yield "jobs", job.name, by_folds(source, target)
        shares = class_shares(target.labels, len(source.names))
        yield "jobs with shares", job.name, by_folds(source, target, shares)
    for skew, pair in itertools.product(skews, pairs):
        source_path, target_path = (f"sentiment:{name}" for name in pair.split(":"))
        yield skew, pair, by_folds(sources(source_path), skewed(read(target_path)[0], SKEWS[skew]))


def auto_settings(data_dir: str, model: str | None = None) -> Settings:
    config = dadee_jax.load_config("auto:demo")
    config.data_dir, config.model.name = data_dir, model or config.model.name
    return with_method_defaults(validate(config))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.probe", description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a JSON file")
    add("--model", help="instead of the default backbone")
    add("--pairs", nargs="*", default=[*map(":".join, itertools.permutations(DOMAINS, 2))])
    add("--skews", nargs="*", choices=SKEWS, default=[*SKEWS])
    add("--jobs", nargs="*", type=Path, default=[], help="folders with source.csv and target.csv")
    add("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    settings = auto_settings(flags.data_dir, flags.model)
    report: dict[str, Any] = {"backbone": settings.model.name, "seed": settings.seed}
    for setting, name, scores in measure(settings, flags.pairs, flags.skews, flags.jobs):
        report.setdefault(setting, {})[name] = scores
        print(setting, name, scores, flush=True)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()

"""The descriptions and weak labels that `benchmarks.accuracy.probe --advice` gives each job."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.fits import Rows
from dadee_jax.data import splits
from dadee_jax.fitting.advice import zero_shot
from dadee_jax.fitting.fit import Fit
from dadee_jax.teachers.entailment import Entailment

KNOWLEDGE = json.loads(Path(__file__).with_name("knowledge.json").read_text())
_SCORED = 1250  # About so many texts are in the sample of one fold or another.


def kinds_of_advice(job: str, target: Rows) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """A title, the config keys, and whether there is a source. Weak labels are given as rows."""
    classes, draw = np.unique(target.labels), np.random.default_rng(0)
    kinds: dict[str, Any] = {}
    if job in KNOWLEDGE["descriptions"]:
        kinds["descriptions"] = {"teacher.descriptions": KNOWLEDGE["descriptions"][job]}
    if rules := KNOWLEDGE["rules"].get(job):
        answers = (
            [name if re.search(rule, x, re.I) else None for x in target.texts]
            for name, rule in rules
        )
        kinds["rules"] = {"teacher.weak_labels": [target._replace(labels=x) for x in answers]}
    for title, keys in kinds.items():
        yield title, keys, True
        yield f"{title} alone", keys, False
    at_random = target._replace(labels=draw.choice(classes, len(target.texts)))
    yield "random answers", {"teacher.weak_labels": [at_random]}, True


def zero_shot_answers(fitted: Fit, target: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Some of the target's rows, and the classes that the NLI model alone gives them."""
    rows = splits.shuffled(np.arange(len(target.texts)), target.hashes, 0)[:_SCORED]
    model = Entailment.load(fitted.settings.teacher.model, fitted.store.devices)
    sentences, names = fitted.corpus.descriptions or [], np.array(fitted.config.label_names, object)
    texts, nothing = target.texts[rows].tolist(), np.zeros((len(rows), len(names)))
    found = zero_shot(model, texts, sentences, fitted.embed, nothing, _SCORED)
    return rows[: len(found)], names[found.argmax(1)]

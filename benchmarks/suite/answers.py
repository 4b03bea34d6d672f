"""What a finished run and the two baselines answer on a split's test texts."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.suite import baselines
from benchmarks.suite.additions import as_labelled_texts
from benchmarks.suite.splits import Split
from dadee_jax.api import read_classifier
from dadee_jax.assembly.model import JaxModel
from dadee_jax.data.examples import Example
from dadee_jax.exits.model import Model
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.run_folder.layout import RunFolder


class Answers(NamedTuple):
    classes: list[str]
    truth: np.ndarray  # [texts, classes] of bool. A query of no class has none.
    probabilities: dict[str, np.ndarray]  # [texts, classes], for each way of answering.
    layers_run: np.ndarray  # [texts], with early exit.
    lengths: np.ndarray  # [texts], in tokens.


def answer(run: Path, split: Split) -> Answers:
    """Reads every answer off one full pass, as `dadee evaluate` does, so features are cached."""
    model, unadapted = open_model(run, "adapt"), open_model(run, "source")
    config, labelled = model.model_config, as_labelled_texts(split)
    classes = sorted({name for example in labelled for name in _names(example)})
    if split.none_label:
        classes.append(split.none_label)
    assert isinstance(model, JaxModel)
    on_test = full_pass(model, split.test)
    # The baseline learns from the features that the run learnt from, which are cached.
    on_labelled = full_pass(dataclasses.replace(model, in_training=True), labelled)

    at_exit, exits = on_test.under(model.rule)
    ours = {
        "unadapted": full_pass(unadapted, split.test).probabilities[:, -1],
        "full_depth": on_test.probabilities[:, -1],
        "early_exit": at_exit,
    }
    # [the model's classes, the job's]: a class that the model lacks gets the probability 0.
    to_classes = np.equal.outer(config.label_names, classes)

    members = class_members(labelled, classes)
    labels = members.astype(int) if config.multi_label else members.argmax(1)
    features, test_features = on_labelled.features[:, -1], on_test.features[:, -1]
    rejects = split.none_label is not None
    probabilities = {
        "tfidf": baselines.tfidf(labelled, labels, split.test, rejects),
        "last_layer": baselines.last_layer(features, labels, test_features, rejects),
        **{way: found @ to_classes for way, found in ours.items()},
    }
    if split.target_labels:  # A user might well drop the source.
        few = np.arange(len(split.target_labels)) + len(split.source)
        alone = baselines.last_layer(features[few], labels[few], test_features)
        probabilities["target_labels_alone"] = alone @ np.eye(len(classes))[np.unique(labels[few])]
    truth = class_members(split.test, classes)
    return Answers(classes, truth, probabilities, exits + config.first_exit, on_test.lengths)


def open_model(path: Path, stage: str | None = None) -> Model:
    return read_classifier(RunFolder(path), (), stage)


def full_pass(model: Model, examples: Sequence[Example]) -> ExitOutputs:
    tokens = model.text_tokenizer.encode(example.texts for example in examples)
    return model.outputs(tokens, max_features=len(examples))


def class_members(examples: Sequence[Example], classes: Sequence[str]) -> np.ndarray:
    """[texts, classes]: whether each text has each class or label."""
    return np.array([[name in _names(example) for name in classes] for example in examples])


def joined(parts: Sequence[Answers]) -> Answers:
    """The answers of a row's runs, as if one model had given them."""
    return Answers(
        classes=parts[0].classes,
        truth=np.concatenate([part.truth for part in parts]),
        probabilities={
            way: np.concatenate([part.probabilities[way] for part in parts])
            for way in parts[0].probabilities
        },
        layers_run=np.concatenate([part.layers_run for part in parts]),
        lengths=np.concatenate([part.lengths for part in parts]),
    )


def _names(example: Example) -> tuple[str, ...]:
    return example.label if isinstance(example.label, tuple) else (example.label,)

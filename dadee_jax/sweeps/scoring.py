"""Scores a cell's finished run on each of its test sets, text by text."""

import hashlib
import logging
import pathlib
from typing import Any

import numpy as np

from dadee_jax import storage
from dadee_jax.analysis.distance import plane
from dadee_jax.analysis.scores import layer_flops, layer_speedup
from dadee_jax.data.columns import Request
from dadee_jax.data.corpus import Corpus, Part, in_source_classes, read_inventory
from dadee_jax.data.splits import spread
from dadee_jax.errors import InputError
from dadee_jax.experiments.evaluation import tradeoffs
from dadee_jax.experiments.folder import RunFolder
from dadee_jax.experiments.loading import read_saved
from dadee_jax.experiments.passes import Pass
from dadee_jax.inference.rules import answers_under
from dadee_jax.models.encoder import Architecture
from dadee_jax.sweeps.plan import Cell
from dadee_jax.sweeps.records import Record, pack_bits
from dadee_jax.training.devices import Devices

_log = logging.getLogger(__name__)
_TEXTS_MAPPED = 300  # Of each domain.


def scored_sets(cell: Cell, corpus: Corpus, wanted: tuple[str, ...]) -> dict[str, Part]:
    """The labelled texts to score, by the set's name."""
    settings, sets = cell.settings, {"held_out": corpus.target_test}
    target, limit = corpus.target_test.inventory, settings.target.max_test_examples
    if "all" in wanted and not settings.target.test_path:
        sets["all"] = Part(target, spread(len(target), limit))
    if "extra" in wanted and cell.extra_path:
        if (path := pathlib.Path(settings.data_dir).expanduser() / cell.extra_path).exists():
            extra = read_inventory(settings, str(path), Request(labels="required"))
            sets["extra"] = Part(extra, spread(len(extra), limit))
        else:
            _log.info("There is no %s, so no extra texts are scored.", path)
    for name, part in sets.items():
        if (labels := in_source_classes(part, corpus.label_names)) is None:
            raise InputError(f"A sweep needs labels to score, and {part.inventory.name} has none.")
        sets[name] = Part(part.inventory, part.rows[labels >= 0])
    return sets


class Scorer:
    """For the cells of one source model, whose answers it remembers."""

    def __init__(self, wanted: tuple[str, ...]) -> None:
        self._wanted = wanted
        self._unadapted: dict[str, Pass] = {}

    def score(self, cell: Cell, corpus: Corpus, folder: RunFolder) -> Record:
        saved = read_saved(folder, (), "adapt")
        adapted = storage.read_json(folder.results)["training"]["adapt"]["chosen_step"] > 0
        source = read_saved(folder, (), "source").params if adapted else saved.params
        classifier, devices = saved.card.classifier(), Devices.local()

        def passes(part: Part) -> tuple[Pass, Pass]:
            tokens = saved.text_encoder.encode(x.texts for x in part.inventory.select(part.rows))
            before = Pass(classifier, source, tokens, devices)
            before = self._unadapted.setdefault(_fingerprint(part), before)
            return before, Pass(classifier, saved.params, tokens, devices) if adapted else before

        record: Record = {"scored": {}}
        for name, part in scored_sets(cell, corpus, self._wanted).items():
            both, labels = passes(part), in_source_classes(part, corpus.label_names)
            assert labels is not None
            before, after = (x.probabilities for x in both)
            early, exits = answers_under(saved.rule, after)
            final = {"unadapted": before[:, -1].argmax(-1), "final_layer": after[:, -1].argmax(-1)}
            record["scored"][name] = {
                "texts": len(labels),
                "fingerprint": _fingerprint(part),
                "speedup": layer_speedup(exits, after.shape[1]),
                "gflop": _gflop(saved.card.architecture, both[1].tokens.lengths, exits),
                "right": {
                    k: pack_bits(x == labels) for k, x in (final | {"early_exit": early}).items()
                },
                **tradeoffs(saved.card, before, after, labels),
            }
            if name == "held_out" and cell.settings.seed == 0:
                validation = corpus.source_validation
                record["map"] = _map((passes(validation)[1], validation.labels), (both[1], labels))
        return record


def _gflop(architecture: Architecture, lengths: np.ndarray, exits: np.ndarray) -> float:
    """For a text, on average."""
    sizes = architecture.hidden_size, architecture.mlp_size
    return float(np.mean(exits * [layer_flops(x, *sizes) for x in lengths.tolist()]) / 1e9)


def _map(*domains: tuple[Pass, np.ndarray]) -> dict[str, Any]:
    """Figure 2b: t-SNE of the last layer, on source validation and held-out target texts."""
    features, classes = [], []
    for found, labels in domains:
        rows = spread(len(found.features), _TEXTS_MAPPED)
        features.append(found.features[rows, -1])
        classes.append(labels[spread(len(labels), len(found.features))][rows])
    x, y = plane(np.concatenate(features)).T.tolist()
    return {
        "source_texts": len(classes[0]),
        "classes": np.concatenate(classes).tolist(),
        "x": x,
        "y": y,
    }


def _fingerprint(part: Part) -> str:
    return hashlib.sha256(part.hashes.tobytes() + part.labels.tobytes()).hexdigest()[:16]

"""Scores a cell's finished run on each of its test sets, text by text."""

import hashlib
import logging
import pathlib
from typing import Any

import numpy as np

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.data.columns import Request
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.parts import Part, in_source_classes, read_inventory
from dadee_jax.data.splits import spread
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.full_pass import full_pass
from dadee_jax.engine.loading import read_saved
from dadee_jax.evaluation.distance import plane
from dadee_jax.evaluation.scores import layer_flops, layer_speedup
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import answers_under
from dadee_jax.exits.selection import tradeoffs
from dadee_jax.models.classifier import build_classifier
from dadee_jax.run_folder.configs import Architecture
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.sweeps.plan import Cell
from dadee_jax.sweeps.records import CellRecord, pack_bits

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


class CellScorer:
    """For the cells of one source model, whose answers it remembers."""

    def __init__(self, wanted: tuple[str, ...]) -> None:
        self._wanted = wanted
        self._unadapted: dict[str, ExitOutputs] = {}

    def score(self, cell: Cell, corpus: Corpus, folder: RunFolder) -> CellRecord:
        saved = read_saved(folder, (), "adapt")
        adapted = storage.read_json(folder.results)["training"]["adapt"]["chosen_step"] > 0
        source = read_saved(folder, (), "source").params if adapted else saved.params
        classifier, devices = build_classifier(saved.model_config), Devices.local()

        def tokenized(part: Part) -> Tokens:
            return saved.text_tokenizer.encode(x.texts for x in part.inventory.select(part.rows))

        def passes(part: Part, tokens: Tokens) -> tuple[ExitOutputs, ExitOutputs]:
            if (key := _fingerprint(part)) not in self._unadapted:
                self._unadapted[key] = full_pass(classifier, source, tokens, devices, _TEXTS_MAPPED)
            before = self._unadapted[key]
            return before, adapted_pass(tokens) if adapted else before

        def adapted_pass(tokens: Tokens) -> ExitOutputs:
            return full_pass(classifier, saved.params, tokens, devices, _TEXTS_MAPPED)

        record: CellRecord = {"scored": {}}
        for name, part in scored_sets(cell, corpus, self._wanted).items():
            tokens, labels = tokenized(part), in_source_classes(part, corpus.label_names)
            assert labels is not None
            both = passes(part, tokens)
            before, after = (x.probabilities for x in both)
            early, exits = answers_under(saved.rule, after, classifier.first_exit)
            final = {"unadapted": before[:, -1].argmax(-1), "final_layer": after[:, -1].argmax(-1)}
            record["scored"][name] = {
                "texts": len(labels),
                "fingerprint": _fingerprint(part),
                "speedup": layer_speedup(exits, saved.model_config.num_layers),
                "gflop": _gflop(saved.model_config.architecture, tokens.lengths, exits),
                "right": {
                    k: pack_bits(x == labels) for k, x in (final | {"early_exit": early}).items()
                },
                **tradeoffs(saved.model_config, before, after, labels),
            }
            if name == "held_out" and cell.settings.seed == 0:
                validation = corpus.source_validation
                of_source = adapted_pass(tokenized(validation)), validation.labels
                record["map"] = _map(of_source, (both[1], labels))
        return record


def _gflop(architecture: Architecture, lengths: np.ndarray, exits: np.ndarray) -> float:
    """For a text, on average."""
    sizes = architecture.hidden_size, architecture.mlp_size
    return float(np.mean(exits * [layer_flops(x, *sizes) for x in lengths.tolist()]) / 1e9)


def _map(*domains: tuple[ExitOutputs, np.ndarray]) -> dict[str, Any]:
    """Figure 2b: t-SNE of the last layer, on source validation and held-out target texts."""
    classes = [labels[spread(len(labels), _TEXTS_MAPPED)] for _, labels in domains]
    x, y = plane(np.concatenate([found.features[:, -1] for found, _ in domains])).T.tolist()
    both = np.concatenate(classes).tolist()
    return {"source_texts": len(classes[0]), "classes": both, "x": x, "y": y}


def _fingerprint(part: Part) -> str:
    return hashlib.sha256(part.hashes.tobytes() + part.labels.tobytes()).hexdigest()[:16]

"""Where a fit keeps its stages: in memory, or in a run's folder, from which it can resume."""

import dataclasses
import json
import pathlib
from typing import Any

from dadee_jax import migrate
from dadee_jax.assembly.loading import read_kept
from dadee_jax.base import storage
from dadee_jax.data.corpus import Corpus
from dadee_jax.engine.devices import Devices, to_host
from dadee_jax.engine.weights import load_weights, save_weights
from dadee_jax.fitting.backbone import Backbone
from dadee_jax.fitting.loss_fingerprint import loss_fingerprint
from dadee_jax.models.classifier import Params
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.tensors import npz_bytes, tensor_bytes
from dadee_jax.settings import Settings
from dadee_jax.training.lesson import Lesson
from dadee_jax.training.loop import Loop, Task
from dadee_jax.training.method import Trained
from dadee_jax.training.metrics import MetricsLog
from dadee_jax.training.workdir import Workdir, on_leader

Json = dict[str, Any]
Arrays = dict[str, Any]


class Store:
    """Keeps everything in memory. Weights are named by their stage, or by a candidate's step."""

    folder: RunFolder | None = None
    token_cache: pathlib.Path | None = None
    loss_fingerprint: Json | None = None

    def __init__(self, settings: Settings) -> None:
        self.settings, self.log = settings, MetricsLog(None)
        self.devices = Devices.everywhere(settings.sharding.parameters)
        self._weights: dict[str | int, Params] = {}
        self._summaries: dict[str, Json] = {}
        self._kept: dict[str, Arrays] = {}

    def begin(self, corpus: Corpus, backbone: Backbone) -> None:
        """Called before the first stage. A registered loss is the last thing to be checked."""
        self.loss_fingerprint = loss_fingerprint(self.settings, backbone.model_config)

    def summary(self, stage: str) -> Json | None:
        """None if the stage is not finished."""
        return self._summaries.get(stage)

    def finish(self, stage: str, summary: Json, weights: Params | None = None) -> None:
        self._summaries[stage] = summary
        if weights is not None:
            self.save(stage, weights)

    def save(self, name: str | int, weights: Params) -> None:
        self._weights[name] = to_host(weights)

    def weights(self, name: str | int) -> Params:
        """Placed on the devices anew for each call, so that training can free them."""
        return self.devices.put_state(self._weights[name])

    def keep(self, name: str, arrays: Arrays) -> None:
        """Holds arrays that later steps need, under a name of `RunFolder.kept`."""
        self._kept[name] = arrays

    def kept(self, name: str) -> Arrays | None:
        return self._kept.get(name)

    def keep_lesson(self, lesson: Lesson) -> None:
        self.keep("lesson", lesson._asdict() | {"facts": json.dumps(lesson.facts)})

    def lesson(self) -> Lesson | None:
        if (arrays := self.kept("lesson")) is None:
            return None
        facts, rounds = json.loads(str(arrays["facts"])), int(arrays["rounds"])
        return Lesson(
            arrays["rows"], arrays["domains"], arrays["weights"], arrays["logits"], facts, rounds
        )

    def train(self, stage: str, task: Task) -> Trained:
        progress = self.folder.progress(stage) if self.folder else None
        return Trained(*Loop(stage, task, progress, self.log, self.devices, self.settings).run())

    def tidy(self) -> None:
        """Drops what only unfinished stages need."""
        if self.summary("adapt"):
            self._weights = {k: x for k, x in self._weights.items() if k in ("source", "adapt")}


class FolderStore(Store):
    folder: RunFolder

    def __init__(self, settings: Settings, work: Workdir, token_cache: pathlib.Path) -> None:
        super().__init__(settings)
        self.work, self.folder, self.token_cache = work, work.folder, token_cache

    def begin(self, corpus: Corpus, backbone: Backbone) -> None:
        super().begin(corpus, backbone)
        if self.loss_fingerprint:
            self.work.manifest["loss_fingerprint"] = self.loss_fingerprint
        folder = self.folder
        files = {
            folder.model: dataclasses.asdict(backbone.model_config),
            folder.tokenizer: backbone.text_tokenizer.backend.to_str().encode(),
            folder.tokenizer_config: backbone.tokenizer_config,
            folder.seen_texts: corpus.seen_hashes.astype("<u8").tobytes(),
        }
        if backbone.router:
            files[folder.router] = tensor_bytes(dataclasses.asdict(backbone.router))
        if corpus.few_labels:
            files[folder.labelled_texts] = corpus.few_labels.hashes.astype("<u8").tobytes()
        self.log = self.work.begin(files, self.settings.log.tensorboard)

    def summary(self, stage: str) -> Json | None:
        if stage == "prepare":  # Preparation is a part of adaptation, and no stage of the manifest.
            return storage.read_json(path) if (path := self.folder.prepared).exists() else None
        if not self.work.is_finished(stage):
            return None
        rules = {"rules": storage.read_json(self.folder.exit_rule)} if stage == "exit" else {}
        return self.work.summary(stage) | rules

    def finish(self, stage: str, summary: Json, weights: Params | None = None) -> None:
        if weights is not None:
            self.save(stage, weights)
        if stage == "prepare":
            on_leader(storage.write_json, self.folder.prepared, summary)
            return
        if stage == "exit":
            on_leader(storage.write_json, self.folder.exit_rule, summary["rules"])
        self.work.finish(stage, {key: x for key, x in summary.items() if key != "rules"})

    def save(self, name: str | int, weights: Params) -> None:
        save_weights(self._path(name), weights)

    def weights(self, name: str | int) -> Params:
        return migrate.weights(load_weights(self._path(name), self.devices))

    def keep(self, name: str, arrays: Arrays) -> None:
        on_leader(storage.write_bytes, self.folder.kept(name), npz_bytes(arrays))

    def kept(self, name: str) -> Arrays | None:
        return read_kept(self.folder, name)

    def tidy(self) -> None:
        folder = self.folder
        needless = [folder.progress("prepare")] if self.summary("prepare") else []
        if self.work.is_finished("adapt"):
            needless += [folder.prepared.parent, folder.candidates, folder.kept("lesson")]
        if not self.settings.checkpoint.keep_optimizer_state:
            needless += [folder.progress(x) for x in ("source", "adapt") if self.summary(x)]
        for path in needless:
            on_leader(storage.remove, path)

    def _path(self, name: str | int) -> storage.Path:
        folder = self.folder
        return folder.weights(name) if isinstance(name, str) else folder.candidates / str(name)

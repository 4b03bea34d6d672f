"""Our side of each comparison, through the code that users run."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dadee_jax
from dadee_jax.assembly.loading import read_saved
from dadee_jax.assembly.model import build_classifier
from dadee_jax.engine.devices import Devices
from dadee_jax.models.precision import compute_dtype
from dadee_jax.paper import dadee, dadee_task, source_task
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import AdaptSettings, Settings, TrainSettings
from dadee_jax.training.context import Context
from dadee_jax.training.texts import Texts

PAPER_ADAPTATION_EPOCHS = 5


class Machine:
    def describe(self) -> dict[str, Any]:
        dtype = compute_dtype("auto")
        rows = 2048 if jax.default_backend() == "cpu" else 65_536
        x, y, product = jnp.ones((rows, 768), dtype), jnp.ones((768, 3072), dtype), jax.jit(jnp.dot)
        seconds = []
        for _ in range(30):
            start = time.perf_counter()
            product(x, y).block_until_ready()
            seconds.append(time.perf_counter() - start)
        rate = 2 * rows * 768 * 3072 / min(seconds) / 1e9
        return {"device": jax.devices()[0].device_kind, "dtype": dtype, "gflops": round(rate)}


class Predicting:
    def __init__(self, run: str, threshold: float) -> None:
        jax.config.update("jax_enable_compilation_cache", False)  # So that compiling is measured.
        self._model, self._threshold = dadee_jax.load(run), threshold

    def prepare(self, texts: list[str]) -> None:
        self._model.warmup()

    def bulk(self, texts: list[str], threshold: float | None = None) -> list[tuple[str, int]]:
        out = self._model.predict(texts, exit=threshold or self._threshold)
        return [(answer.label, answer.exit_layer) for answer in out]

    def single(self, texts: list[str]) -> list[tuple[str, int]]:
        return [self.bulk([text])[0] for text in texts]


class Training:
    """Steps as a real run takes them: the same packing, shapes and transfers."""

    def __init__(
        self, run: str, stage: str, texts: list[str], labels: list[int], target: list[str]
    ) -> None:
        saved, devices = read_saved(RunFolder(run), (), "source"), Devices.local()
        epochs = -(-300 * 16 // len(texts))  # A real run's steps, and so its number of shapes.
        labelled = Texts(saved.text_tokenizer.encode(texts), np.array(labels, np.int32))
        context = Context(
            settings=Settings(train=TrainSettings(epochs), adapt=AdaptSettings(epochs)),
            classifier=build_classifier(saved.model_config),
            devices=devices,
            source=labelled,
            target=Texts(saved.text_tokenizer.encode(target)),
            validation=labelled,
        )

        self._compile_seconds = 0.0
        jax.monitoring.register_event_duration_secs_listener(self._note)
        start = time.perf_counter()
        if stage == "source":
            self._task = source_task.source_task(context, lambda: saved.params["encoder"])
        else:
            self._task = dadee_task.adaptation_task(context, saved.params, dadee.Options())
        features = time.perf_counter() - start - self._compile_seconds
        self._share = features / self._task.steps_per_epoch / PAPER_ADAPTATION_EPOCHS
        self._state = self._task.start()

    def step(self, number: int) -> float:
        """Seconds, with the step's share of the frozen features that were computed ahead."""
        while True:  # A step that had to compile is taken again.
            compiled, start = self._compile_seconds, time.perf_counter()
            self._state, _ = jax.block_until_ready(self._task.step(self._state, number))
            if self._compile_seconds == compiled:
                return time.perf_counter() - start + self._share

    def compile_seconds(self) -> float:
        return self._compile_seconds

    def close(self) -> None:
        jax.monitoring.unregister_event_duration_listener(self._note)

    def _note(self, event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            self._compile_seconds += duration_secs

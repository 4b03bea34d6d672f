"""Runs an ONNX export, one text a thread, so that no answer depends on another text."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime
from joblib import cpu_count

from dadee_jax.base.errors import InputError
from dadee_jax.data.parts import Part
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.predictor import tokens_for
from dadee_jax.exits.rules import (
    FULL_DEPTH,
    ExitRule,
    StoredRule,
    Threshold,
    for_texts,
    rule_from_json,
)
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.run_folder.integrity import check_export
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.tree.text_router import TextRouter

_MOST_THREADS_A_TEXT = 4


def open_session(content: bytes, threads: int = 0) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The graph is fused already. Optimising it takes time, and could fold it anew on each CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would keep a plan for each length.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def inputs_of(session: Any, tokens: Tokens, row: int) -> dict[str, np.ndarray]:
    inputs = {"input_ids": (ids := tokens[row].astype(np.int64))}
    if any(x.name == "token_type_ids" for x in session.get_inputs()):
        inputs["token_type_ids"] = (np.arange(len(ids)) >= tokens.second_starts[row]).astype(
            np.int64
        )
    if tokens.domains is not None:
        inputs["domain"] = np.array(tokens.domains[row], np.int64)
    return inputs


class OnnxEngine:
    """The predictor's `Engine` on this host's CPUs."""

    def __init__(self, content: bytes, classes: int) -> None:
        self._content, self._classes, self._cores = content, classes, cpu_count()
        self._sessions: dict[int, Any] = {}  # By the threads that work on one text.

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxEngine, (self._content, self._classes)

    def run(self, tokens: Tokens, rule: ExitRule) -> tuple[np.ndarray, np.ndarray]:
        found = self.outputs(["probabilities", "exit_layer"], tokens, rule)
        probabilities = np.array([x for x, _ in found], np.float32).reshape(-1, self._classes)
        return probabilities, np.array([x for _, x in found], np.int32)

    def warmup(self, rule: ExitRule) -> None:
        for texts in (1, self._cores):
            self._session(texts)

    def outputs(self, names: list[str], tokens: Tokens, rule: ExitRule) -> list[Any]:
        if type(rule := for_texts(rule, tokens.domains)) is not Threshold:
            raise InputError(f"An ONNX export leaves by a threshold alone, not by {rule!r}.")
        session, bars = (
            self._session(len(tokens)),
            np.full(len(tokens), rule.confidence, np.float32),
        )

        def run(row: int) -> Any:
            bar = {"threshold": np.array(bars[row])}
            return session.run(names, inputs_of(session, tokens, row) | bar)

        if len(tokens) <= 1:
            return [*map(run, range(len(tokens)))]
        with ThreadPoolExecutor(self._cores) as pool:
            return [*pool.map(run, range(len(tokens)))]

    def _session(self, texts: int) -> Any:
        threads = min(self._cores, _MOST_THREADS_A_TEXT) if texts == 1 else 1
        if threads not in self._sessions:
            self._sessions[threads] = open_session(self._content, threads)
        return self._sessions[threads]


@dataclasses.dataclass(frozen=True)
class OnnxModel:
    model_config: ModelConfig
    stage: str
    content: bytes
    text_tokenizer: TextTokenizer
    rule: StoredRule
    dtype: str
    router: TextRouter | None = None

    def engine(self) -> OnnxEngine:
        return OnnxEngine(self.content, len(self.model_config.label_names))

    def full_pass(self, part: Part, max_features: int = 0) -> ExitOutputs:
        """The graph gives no features. What all its exits say of a text stands in for them."""
        tokens = tokens_for(self, part)
        logits = np.concatenate(self.engine().outputs(["logits"], tokens, FULL_DEPTH))
        return ExitOutputs(
            logits, logits.reshape(len(logits), 1, -1)[:max_features], tokens.domains
        )


def read_onnx(folder: RunFolder, stage: str | None) -> OnnxModel:
    manifest, config = folder.read_manifest(), folder.read_model_config()
    exported = check_export(folder, stage)
    rule = rule_from_json(folder.read_exit_rule(exported))
    content, tokenizer = folder.onnx.read_bytes(), folder.read_text_tokenizer(config)
    router = folder.read_text_router(config)
    return OnnxModel(config, exported, content, tokenizer, rule, manifest["onnx"], router)

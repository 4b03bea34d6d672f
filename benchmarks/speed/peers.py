"""transformers on PyTorch, and ONNX Runtime, on an export of the same weights."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from transformers import AutoTokenizer

_BATCH_SIZES = (2, 4, 8, 16, 32, 128)
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Peer:
    """Length-sorted batches with dynamic padding, of whichever size is fastest here."""

    def __init__(self, export: str) -> None:
        model_config = json.loads(Path(export, "model.json").read_text())
        exits = load_file(f"{export}/exits.safetensors")
        self._tokenizer = AutoTokenizer.from_pretrained(export)
        self._head = (exits["weight"][-1].T, exits["bias"][-1])
        self._names = model_config["label_names"]
        self._layers, self._batch_size = model_config["architecture"]["num_layers"], 1

    def first_tokens(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        raise NotImplementedError

    def prepare(self, texts: list[str]) -> int:
        def seconds(size: int) -> float:
            self._batch_size, start = size, time.perf_counter()
            self.bulk(texts)
            return time.perf_counter() - start

        self.single(texts[:4])
        self._batch_size = min((size for size in _BATCH_SIZES if size <= len(texts)), key=seconds)
        return self._batch_size

    def bulk(self, texts: list[str]) -> list[tuple[str, int]]:
        encoded = self._tokenizer(texts, truncation=True, return_token_type_ids=True)
        order = np.argsort([len(ids) for ids in encoded["input_ids"]])
        answers = np.empty(len(texts), int)
        for start in range(0, len(texts), self._batch_size):
            rows = order[start : start + self._batch_size]
            batch = {name: [encoded[name][row] for row in rows] for name in _INPUTS}
            features = self.first_tokens(dict(self._tokenizer.pad(batch, return_tensors="np")))
            answers[rows] = (features @ self._head[0] + self._head[1]).argmax(-1)
        return [(self._names[answer], self._layers) for answer in answers]

    def single(self, texts: list[str]) -> list[tuple[str, int]]:
        return [self.bulk([text])[0] for text in texts]


class Torch(Peer):
    def __init__(self, export: str) -> None:
        import torch

        super().__init__(export)
        self._model = torch_encoder(export).eval()
        if torch.cuda.is_available():
            self._model.to("cuda", torch.bfloat16)

    def first_tokens(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        import torch

        with torch.inference_mode():
            inputs = {name: torch.from_numpy(x).to(self._model.device) for name, x in batch.items()}
            return np.asarray(self._model(**inputs).last_hidden_state[:, 0].float().cpu())


class Onnx(Peer):
    def __init__(self, export: str, file: str) -> None:
        import onnxruntime

        super().__init__(export)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = os.cpu_count()
        local = ("CUDAExecutionProvider", "CPUExecutionProvider")
        providers = [name for name in local if name in onnxruntime.get_available_providers()]
        self._session = onnxruntime.InferenceSession(f"{export}/{file}", options, providers)

    def first_tokens(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        wide = {x.name: "int64" in x.type for x in self._session.get_inputs()}
        feed = {name: batch[name].astype(np.int64 if w else np.int32) for name, w in wide.items()}
        return np.asarray(self._session.run(None, feed)[0][:, 0])


def torch_encoder(export: str, **options: Any) -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(export, add_pooling_layer=False, **options)


def write_onnx(export: str) -> None:
    """float32.onnx after ONNX Runtime's own BERT optimiser, and int8.onnx quantised from that."""
    import onnx
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    class Graph(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = torch_encoder(export, attn_implementation="eager")

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(_INPUTS, inputs, strict=True))).last_hidden_state

    ids = torch.ones((2, 8), dtype=torch.int64)
    torch.onnx.export(
        Graph().eval(),
        (ids, ids.tril(6), 0 * ids),
        plain := f"{export}/plain.onnx",
        input_names=list(_INPUTS),
        dynamic_axes={name: {0: "batch", 1: "length"} for name in _INPUTS},
        dynamo=False,
    )
    config = json.loads(Path(export, "config.json").read_text())
    sizes = config["num_attention_heads"], config["hidden_size"]
    optimize_model(plain, "bert", *sizes).save_model_to_file(fused := f"{export}/float32.onnx")
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(
        fused, f"{export}/int8.onnx", per_channel=True, reduce_range=True, extra_options=types
    )

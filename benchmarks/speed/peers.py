"""transformers on PyTorch, and ONNX Runtime, on an export of the same weights."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import chunked
from safetensors.numpy import load_file

from dadee_jax.data.chunks import Chunks
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.run_folder.layout import RunFolder

_BATCH_SIZES = (2, 4, 8, 16, 32, 128)
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Peer:
    """Length-sorted batches with dynamic padding, of whichever size is fastest here."""

    def __init__(self, export: str) -> None:
        self._config = config = (folder := RunFolder(export)).read_model_config()
        self._tokenizer, self._batch_size = folder.read_text_tokenizer(config), 1
        exits = load_file(f"{export}/exits.safetensors")
        self._head, self._bias = exits.get("carry", 0 * exits["weight"][-1:]), exits["bias"][-1]
        self._head[-1] += exits["weight"][-1]

    def features(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        """[texts, layers that the last exit reads, size]."""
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
        chunks = Chunks.of(self._tokenizer.encode(texts))
        tokens, logits = chunks.tokens, np.empty((len(chunks.tokens), len(self._bias)), np.float32)
        for rows in chunked(np.argsort(tokens.lengths), self._batch_size):
            mask = np.arange(tokens.lengths[rows].max()) < tokens.lengths[rows, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([tokens[row] for row in rows])
            batch = dict(zip(_INPUTS, (ids, mask.astype(np.int64), 0 * ids), strict=True))
            logits[rows] = np.einsum("tls,lcs->tc", self.features(batch), self._head) + self._bias
        answers = chunks.mean(logits).argmax(-1)
        return [(self._config.label_names[answer], self._config.num_layers) for answer in answers]

    def single(self, texts: list[str]) -> list[tuple[str, int]]:
        return [self.bulk([text])[0] for text in texts]


class Torch(Peer):
    def __init__(self, export: str) -> None:
        import torch

        super().__init__(export)
        self._model = torch_encoder(export).eval()
        if torch.cuda.is_available():
            self._model.to("cuda", torch.bfloat16)

    def features(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        import torch

        with torch.inference_mode():
            inputs = {name: torch.from_numpy(x).to(self._model.device) for name, x in batch.items()}
            return np.asarray(_pooled(self._model, self._config, inputs).float().cpu())


class Onnx(Peer):
    def __init__(self, export: str, file: str) -> None:
        import onnxruntime

        super().__init__(export)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = os.cpu_count()
        local = ("CUDAExecutionProvider", "CPUExecutionProvider")
        providers = [name for name in local if name in onnxruntime.get_available_providers()]
        self._session = onnxruntime.InferenceSession(f"{export}/{file}", options, providers)

    def features(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        wide = {x.name: "int64" in x.type for x in self._session.get_inputs()}
        feed = {name: batch[name].astype(np.int64 if w else np.int32) for name, w in wide.items()}
        return np.asarray(self._session.run(None, feed)[0])


def _pooled(model: Any, config: ModelConfig, inputs: dict[str, Any]) -> Any:
    import torch

    layers = model(**inputs, output_hidden_states=True).hidden_states[
        -1 if config.first_exit else 1 :
    ]
    if config.pooling == "first":
        return torch.stack([x[:, 0] for x in layers], 1)
    mask = inputs["attention_mask"][..., None].to(layers[0].dtype)
    # As a matrix product, this would keep ONNX Runtime from fusing the next layer's attention.
    return torch.stack([(mask * x).sum(1) for x in layers], 1) / mask.sum(1, keepdim=True)


def torch_encoder(export: str, **options: Any) -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(export, add_pooling_layer=False, **options)


def write_onnx(export: str) -> None:
    """float32.onnx after ONNX Runtime's own BERT optimiser, and int8.onnx quantised from that."""
    import onnx
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model_config = RunFolder(export).read_model_config()

    class Graph(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = torch_encoder(export, attn_implementation="eager")

        def forward(self, *inputs: Any) -> Any:
            return _pooled(self.model, model_config, dict(zip(_INPUTS, inputs, strict=True)))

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
    optimized = optimize_model(plain, "bert", *sizes)
    print(
        "ONNX Runtime fused",
        {k: n for k, n in optimized.get_fused_operator_statistics().items() if n},
    )
    optimized.save_model_to_file(fused := f"{export}/float32.onnx")
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(
        fused, f"{export}/int8.onnx", per_channel=True, reduce_range=True, extra_options=types
    )

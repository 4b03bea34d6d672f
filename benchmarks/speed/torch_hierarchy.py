"""The same adapters on transformers' GPT-2, with fused Adam and one forward pass a batch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM


class NodeAdapters(nn.Module):
    def __init__(self, nodes: int, size: int, width: int) -> None:
        super().__init__()
        self.down = nn.Parameter(0.02 * torch.randn(nodes, size, width))
        self.down_bias = nn.Parameter(torch.zeros(nodes, width))
        self.up = nn.Parameter(torch.zeros(nodes, width, size))
        self.up_bias = nn.Parameter(torch.zeros(nodes, size))

    def forward(self, x: Tensor, paths: Tensor) -> Tensor:
        normed = functional.layer_norm(x, x.shape[-1:])
        inner = (
            torch.einsum("rts,rpsw->rtpw", normed, self.down[paths])
            + self.down_bias[paths][:, None]
        )
        mixed = torch.einsum("rtpw,rpws->rts", inner.relu() / paths.shape[1], self.up[paths])
        return mixed + self.up_bias[paths].mean(1)[:, None]


class Training:
    def __init__(self, name: str, groups: list[list[str]], width: int) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        model: Any = AutoModelForCausalLM.from_pretrained(name)
        self._model = model.requires_grad_(False).train().to(self._device)
        parents = [1 + group for group, leaves in enumerate(groups) for _ in leaves]
        paths = [(0, parent, 1 + len(groups) + leaf) for leaf, parent in enumerate(parents)]
        self._all_paths = self._paths = torch.tensor(paths, device=self._device)
        adapters = nn.ModuleList()
        for block in model.transformer.h:
            adapters.append(own := NodeAdapters(1 + paths[-1][-1], model.config.n_embd, width))
            block.mlp.register_forward_hook(lambda _, __, x, own=own: x + own(x, self._paths))
        self._optimizer = torch.optim.Adam(adapters.to(self._device).parameters(), 1e-3, fused=True)

    def step(self, ids: np.ndarray, number: int) -> float:
        tokens = torch.from_numpy(ids).long().to(self._device)
        self._paths = self._all_paths[
            (number * len(ids) + torch.arange(len(ids))) % len(self._all_paths)
        ]
        with torch.autocast(self._device, torch.bfloat16, enabled=self._device == "cuda"):
            logits = self._model(tokens[:, :-1], use_cache=False).logits
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.item()

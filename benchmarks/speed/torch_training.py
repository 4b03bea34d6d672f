"""The paper's equations as a plain PyTorch loop, with fused Adam and no pass run twice."""

import copy
import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoTokenizer

from benchmarks.speed.peers import torch_encoder

BATCH_SIZE = 16


class Training:
    def __init__(
        self, export: str, stage: str, texts: list[str], labels: list[int], target: list[str]
    ) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizer = AutoTokenizer.from_pretrained(export)
        self._texts, self._target, self._stage = texts, target, stage
        self._labels = torch.tensor(labels, device=self._device)
        self._encoder = torch_encoder(export).to(self._device).train()
        size, layers = self._encoder.config.hidden_size, self._encoder.config.num_hidden_layers
        self._exits = nn.ModuleList(nn.Linear(size, max(labels) + 1) for _ in range(layers)).to(
            self._device
        )
        if stage == "source":
            self._optimizer = _adam(self._encoder, self._exits)
            return
        self._frozen = copy.deepcopy(self._encoder).eval().requires_grad_(False)
        self._exits.requires_grad_(False)
        self._discriminators = nn.ModuleList(_discriminator(size) for _ in range(layers)).to(
            self._device
        )
        self._optimizer = _adam(self._encoder)
        self._discriminator_optimizer = _adam(self._discriminators)

    def step(self, number: int, padding: str) -> float:
        start, rows = time.perf_counter(), slice(number * BATCH_SIZE, (number + 1) * BATCH_SIZE)
        source, target = (
            self._tokenizer(texts[rows], padding=padding, truncation=True, return_tensors="pt").to(
                self._device
            )
            for texts in (self._texts, self._target)
        )
        if self._stage == "source":
            logits = _each(self._exits, self._features(self._encoder, source))
            _descend(
                self._optimizer, [functional.cross_entropy(x, self._labels[rows]) for x in logits]
            )
        else:
            self._adapt(source, target)
        if self._device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def _adapt(self, source: Any, target: Any) -> None:
        frozen = self._features(self._frozen, source)
        student = self._features(self._encoder, source)
        adapted = self._features(self._encoder, target)
        self._discriminators.requires_grad_(False)
        losses = [
            functional.softplus(-verdict).mean()
            + functional.kl_div(q.log_softmax(-1), p.softmax(-1), reduction="batchmean")
            for verdict, p, q in zip(
                _each(self._discriminators, adapted),
                _each(self._exits, frozen),
                _each(self._exits, student),
                strict=True,
            )
        ]
        _descend(self._optimizer, losses)
        self._discriminators.requires_grad_(True)
        both = [
            torch.cat([real, fake.detach()]) for real, fake in zip(frozen, adapted, strict=True)
        ]
        verdicts = (x.chunk(2) for x in _each(self._discriminators, both))
        losses = [
            (functional.softplus(-real) + functional.softplus(fake)).mean()
            for real, fake in verdicts
        ]
        _descend(self._discriminator_optimizer, losses)

    def _features(self, encoder: Any, batch: Any) -> list[Tensor]:
        with torch.autocast("cuda", torch.bfloat16, enabled=self._device == "cuda"):
            hidden = encoder(**batch, output_hidden_states=True).hidden_states
        return [layer[:, 0].float() for layer in hidden[1:]]


def _discriminator(size: int) -> nn.Module:
    wide = 4 * size
    return nn.Sequential(
        nn.Linear(size, wide),
        nn.LeakyReLU(),
        nn.Linear(wide, wide),
        nn.LeakyReLU(),
        nn.Linear(wide, 1),
    )


def _adam(*modules: nn.Module) -> torch.optim.Adam:
    return torch.optim.Adam(
        [x for module in modules for x in module.parameters()], 1e-5, fused=True
    )


def _each(modules: nn.ModuleList, features: list[Tensor]) -> list[Tensor]:
    return [module(x) for module, x in zip(modules, features, strict=True)]


def _descend(optimizer: torch.optim.Adam, layer_losses: list[Tensor]) -> None:
    weights = torch.arange(1, len(layer_losses) + 1, device=layer_losses[0].device)
    ((torch.stack(layer_losses) * weights).sum() / weights.sum()).backward()
    optimizer.step()
    optimizer.zero_grad()

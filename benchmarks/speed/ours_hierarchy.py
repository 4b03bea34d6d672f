"""Our step for hierarchical adapters, with the host's work and the transfers."""

from functools import partial

import jax
import numpy as np

from dadee_jax.engine.devices import Devices
from dadee_jax.hierarchy import gpt2, tree_adapters
from dadee_jax.hierarchy.blocks import Blocks
from dadee_jax.hierarchy.decoder import Decoder
from dadee_jax.models.precision import compute_dtype
from dadee_jax.tree.tree import from_nested


class Training:
    def __init__(self, name: str, groups: list[list[str]], width: int) -> None:
        a, self._devices = gpt2.load_architecture(name)[0], Devices.local()
        self._backbone = self._devices.put_state(gpt2.load_backbone(name, a))
        # Neighbours are of different groups, so that a step touches as many nodes as it can.
        self._domains = sorted((x for group in groups for x in group), key=lambda x: x[::-1])
        layouts = tree_adapters.adapter_layouts(from_nested(groups), self._domains, width)
        self._layout = layouts["tree"]
        start = partial(
            tree_adapters.start_learner,
            layout=self._layout,
            layers=a.num_layers,
            size=a.hidden_size,
        )
        self._learner = self._devices.jit_init(start, jax.random.key(0))
        decoder = Decoder(a, self._devices, compute_dtype("auto"))
        self._update = self._devices.jit_update(partial(tree_adapters.train_step, decoder))

    def step(self, ids: np.ndarray, number: int) -> float:
        blocks = Blocks(ids[:, :-1], ids[:, 1:], np.ones(ids[:, 1:].shape, np.float32))
        places = (number * len(ids) + np.arange(len(ids))) % len(self._domains)
        mixtures = [self._layout.mixtures[self._domains[place]] for place in places]
        batches, active = tree_adapters.step_inputs(
            blocks, mixtures, self._layout, 1, self._devices.count
        )
        step = tree_adapters.Step(active, np.float32(1e-3), np.array([0, 0, number], np.uint32))
        inputs = self._devices.put_rows(batches, 1), self._devices.put_batch(step)
        self._learner, metrics = jax.block_until_ready(
            self._update(self._learner, self._backbone, *inputs)
        )
        return float(metrics["loss"])

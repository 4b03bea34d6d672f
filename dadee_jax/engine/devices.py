"""Places arrays on one data-parallel mesh over the devices of every host."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from dadee_jax.data.packing import Packed

T = TypeVar("T")
AXIS = "data"
_CPU_TOKENS, _ACCELERATOR_TOKENS = 768, 16_384  # Each device takes this many tokens a batch.


@dataclasses.dataclass(frozen=True)
class Devices:
    mesh: Mesh
    shard_parameters: bool = False

    @classmethod
    def everywhere(cls, shard_parameters: bool = False) -> "Devices":
        return cls(_mesh(jax.devices()), shard_parameters)

    @classmethod
    def local(cls) -> "Devices":
        return cls(_mesh(jax.local_devices()))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model runs on the devices of whichever host opens it."""
        return Devices.local, ()

    @property
    def count(self) -> int:
        return int(self.mesh.size)

    @property
    def is_cpu(self) -> bool:
        return bool(self.mesh.devices.flat[0].platform == "cpu")

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def rows_in_a_pass(self, width: int) -> int:
        """Returns the rows of one batch without gradients, over all the devices."""
        return max(1, (_CPU_TOKENS if self.is_cpu else _ACCELERATOR_TOKENS) // width) * self.count

    def along(self, axis: int) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, AXIS))

    def state_shardings(self, state: Any) -> Any:
        """Replicates, or if asked splits each matrix along its longest evenly divisible axis."""

        def choose(x: Any) -> NamedSharding:
            axes = [axis for axis, size in enumerate(x.shape) if size % self.count == 0]
            if not (self.shard_parameters and axes and len(x.shape) > 1):
                return self.replicated
            return self.along(max(axes, key=x.shape.__getitem__))

        return jax.tree.map(choose, state)

    def put_state(self, state: Any) -> Any:
        return jax.tree.map(_put, state, self.state_shardings(state))

    def put_batch(self, batch: Any) -> Any:
        """Splits the rows of every `Packed` inside `batch`, and replicates the small rest."""

        def place(x: Any) -> Any:
            if not isinstance(x, Packed):
                return _put(x, self.replicated)
            rows = self.along(x.ids.ndim - 2)
            return Packed._make([*(_put(field, rows) for field in x[:-1]), place(x.slots)])

        return jax.tree.map(place, batch, is_leaf=lambda x: isinstance(x, Packed))

    def put_rows(self, batch: Any, axis: int) -> Any:
        """Splits every array of `batch` along `axis`."""
        return jax.tree.map(lambda x: _put(x, self.along(axis)), batch)

    def blocks(self, values: jax.Array) -> list[np.ndarray]:
        """Each device's part of `values` [n, devices, ...], as [n, ...], on every host.

        Hosts exchange one part at a time, so a device's memory does not grow with their number.
        """
        if values.is_fully_addressable:
            return [*np.asarray(values).swapaxes(0, 1)]
        return [np.asarray(_block_for_all(self.mesh)(values, i))[:, 0] for i in range(self.count)]

    def jit_update(self, update: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
        """Compiles `update(state, ...) -> (state, outputs)`, donating the state."""

        def placed(*args: Any) -> tuple[Any, Any]:
            state, outputs = update(*args)
            shardings = self.state_shardings(state), self.replicated
            return jax.lax.with_sharding_constraint((state, outputs), shardings)

        return precise_jit(placed, donate_argnums=0)

    def jit_init(self, init: Callable[..., Any], *args: Any) -> Any:
        """Runs `init` so that its result is created sharded, never whole on one device."""
        shardings = self.state_shardings(jax.eval_shape(init, *args))
        return jax.jit(init, out_shardings=shardings)(*args)

    def describe(self) -> str:
        return f"{self.count} x {self.mesh.devices.flat[0].device_kind}"


def precise_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Jits with full float32 products, where a TPU would use bfloat16 and an A100 TF32."""

    def precise(*args: Any) -> Any:
        chosen = jax.config.values["jax_default_matmul_precision"]
        with jax.default_matmul_precision(chosen or "highest"):
            return function(*args)

    return jax.jit(precise, **options)


def one_ahead(launched: Iterable[T]) -> Iterator[T]:
    """Holds each item back until the next is launched, so the device never waits for the host."""
    items: Iterable[Any] = itertools.chain(launched, [None])
    return (item for item, _ in itertools.pairwise(items))


def side_by_side(launch: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """Yields each item's finished result, in order. The programs must have no collective.

    XLA runs many small operations on one core, so a CPU does more when it has several programs.
    """
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda item: jax.block_until_ready(launch(item)), items)


def is_leader() -> bool:
    """Returns whether this process is the one that writes logs and reports."""
    return bool(jax.process_index() == 0)


def share_of_host(count: int) -> np.ndarray:
    """Returns this process's part of `count` items."""
    return np.arange(jax.process_index(), count, jax.process_count())


def sum_over_hosts(values: np.ndarray) -> np.ndarray:
    """Every process must call this, and all get the same answer."""
    if jax.process_count() == 1:
        return values
    return np.asarray(multihost_utils.process_allgather(values)).sum(0, dtype=values.dtype)


def wait_for_hosts() -> None:
    sum_over_hosts(np.zeros(1, np.int32))


def to_host(tree: Any) -> Any:
    """Returns NumPy copies of arrays, wherever their shards are."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def from_leader(tree: T) -> T:
    """Returns NumPy copies of the first host's arrays, where each host has computed its own."""
    if jax.process_count() > 1:
        tree = multihost_utils.broadcast_one_to_all(jax.device_get(tree))
    return jax.device_get(tree)


@functools.cache
def _block_for_all(mesh: Mesh) -> Callable[..., jax.Array]:
    def block(own: jax.Array, device: jax.Array) -> jax.Array:
        return jax.lax.psum(jnp.where(jax.lax.axis_index(AXIS) == device, own, 0), AXIS)

    split, whole = PartitionSpec(None, AXIS), PartitionSpec()
    return jax.jit(jax.shard_map(block, mesh=mesh, in_specs=(split, whole), out_specs=whole))


def _mesh(devices: list[Any]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def _put(x: Any, sharding: NamedSharding) -> jax.Array:
    if isinstance(x, jax.Array):
        return jax.device_put(x, sharding)
    # Each host hands over only the slices that its own devices hold.
    array = np.asarray(x)
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

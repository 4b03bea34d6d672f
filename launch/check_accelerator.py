"""Ends with status 2 unless JAX starts on an accelerator. Its arguments are those of the run.

When its CUDA plugin fails, JAX only logs that and carries on with the CPU. JAX_PLATFORMS=cuda,cpu
is no guard, since JAX skips CUDA wherever the driver has not made its device files.
"""

import os
import sys

import jax

_SUSPECTS = {
    "JAX_PLATFORMS": "limits what JAX tries",
    "CUDA_VISIBLE_DEVICES": "limits the GPUs that JAX sees",
    "LD_LIBRARY_PATH": "can hide the CUDA libraries that were installed with JAX",
}


def _spare_the_gpus(arguments: list[str]) -> None:
    """Takes little memory, and no GPU that belongs to another of Slurm's tasks."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    is_joined = "--distributed auto" in " ".join(arguments).replace("=", " ")
    if is_joined and "SLURM_LOCALID" in os.environ:
        jax.config.update("jax_cuda_visible_devices", os.environ["SLURM_LOCALID"])


def _problem() -> str | None:
    try:
        return "JAX has fallen back to the CPU." if jax.default_backend() == "cpu" else None
    except (RuntimeError, AssertionError) as error:  # JAX asserts that some backend has started.
        return f"JAX could not start: {str(error) or 'it found no device.'}"


def _advice() -> list[str]:
    suspects = [
        f"{name}={os.environ[name]} {effect}."
        for name, effect in _SUSPECTS.items()
        if name in os.environ
    ]
    return [
        "Check that the driver is ready (nvidia-smi), and that JAX's build suits the machine.",
        *suspects,
        "To run on the CPU on purpose, set DADEE_ACCELERATOR=cpu.",
    ]


def main(arguments: list[str]) -> int:
    _spare_the_gpus(arguments)
    if (problem := _problem()) is None:
        return 0
    headline = f"error: This job is meant for a GPU or a TPU, but {problem}"
    print(headline, *_advice(), sep="\n  ", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

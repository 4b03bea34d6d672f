"""A training step of hierarchical adapters: 7 nodes against 59, and against PyTorch."""

import argparse
import contextlib
import json
from pathlib import Path

import numpy as np

from benchmarks.common import RESULTS
from benchmarks.speed.harness import in_turns, median_and_range, ratios, worker

# Both have paths of three nodes: the root, a group and a leaf.
SMALL = [[f"{group}-{leaf}" for leaf in range(2)] for group in range(2)]
LARGE = [[f"{group}-{leaf}" for leaf in range(6 + (group < 2))] for group in range(8)]
CONTENDERS = {
    "ours, 7 nodes": ("ours_hierarchy:Training", SMALL),
    "ours, 59 nodes": ("ours_hierarchy:Training", LARGE),
    "PyTorch, 7 nodes": ("torch_hierarchy:Training", SMALL),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.hierarchy", description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    for name, default in (("rows", 8), ("tokens", 128), ("width", 64), ("rounds", 9)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--out", type=Path, default=RESULTS)
    flags = parser.parse_args()
    draw = np.random.default_rng(0)
    batches = draw.integers(
        256, size=(flags.rounds + 1, flags.rows, flags.tokens + 1), dtype=np.int32
    )
    seconds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(worker(build, flags.model, groups, flags.width))
            for name, (build, groups) in CONTENDERS.items()
        }
        first = {name: one.call("step", batches[-1], 0)[1] for name, one in workers.items()}
        for number, name in in_turns([*workers], flags.rounds):
            seconds[name].append(workers[name].call("step", batches[number], number + 1)[0])
        peaks = {name: round(one.peak_megabytes()) for name, one in workers.items()}
    small, large, theirs = seconds.values()
    report = {
        "settings": {key: value for key, value in vars(flags).items() if key != "out"},
        "first_loss": first,
        "seconds": {name: median_and_range(values) for name, values in seconds.items()},
        "peak_megabytes": peaks,
        "cost_of_59_nodes_over_7": ratios(large, small),
        "speed_over_pytorch": ratios(theirs, small),
    }
    flags.out.mkdir(parents=True, exist_ok=True)
    (flags.out / "hierarchy.json").write_text(text := json.dumps(report, indent=1) + "\n")
    print(text)


if __name__ == "__main__":
    main()

"""A threshold for each exit against one for all, on texts that did not calibrate them."""

from typing import Any

import numpy as np

from benchmarks.common import pool_parser, pool_pass, write_json
from dadee_jax.exits.calibration import calibrate
from dadee_jax.exits.rules import ExitPolicy, answers_under
from dadee_jax.settings import ExitSettings

HALVINGS = 20
AIMS: tuple[dict[str, Any], ...] = ({"tolerance": 0.05}, {"speedup": 1.5}, {"speedup": 2.0})


def trials(probabilities: np.ndarray, labels: np.ndarray, wanted: ExitSettings) -> dict[str, float]:
    """Each half calibrates for the other, so every text is scored. Labels only score."""
    draw, found = np.random.default_rng(0), []
    names = [*map(str, range(probabilities.shape[-1]))]
    for _ in range(HALVINGS):
        halves = np.array_split(draw.permutation(len(labels)), 2)
        for seen, scored in (halves, halves[::-1]):
            rule = ExitPolicy.of(calibrate(probabilities[seen], names, wanted)[0])
            answers, exits = answers_under(rule, probabilities[scored])
            changed = answers != probabilities[scored, -1].argmax(-1)
            found.append([changed.mean(), exits.mean(), np.mean(answers == labels[scored])])
    changed, layers, accuracy = np.mean(found, 0).tolist()
    return {
        "disagreement": changed,
        "speedup": probabilities.shape[1] / layers,
        "accuracy": accuracy,
    }


def main() -> None:
    flags = pool_parser("accuracy.layers", __doc__).parse_args()
    probabilities, labels = pool_pass(flags.run, flags.pool, flags.data_dir)
    rows = [
        {
            "aim": aim,
            **{
                name: trials(probabilities, labels, ExitSettings(**aim, per_layer=name == "each"))
                for name in ("one", "each")
            },
        }
        for aim in AIMS
    ]
    write_json(flags.out, {"pool": len(labels), "trials": rows})


if __name__ == "__main__":
    main()

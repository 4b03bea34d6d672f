"""How often a calibrated threshold breaks its tolerance on the pool that its texts came from."""

import numpy as np

from benchmarks.common import pool_parser, pool_pass, write_json
from dadee_jax.exits.calibration import CANDIDATES, Trials, within_tolerance
from dadee_jax.exits.rules import ExitPolicy, answers_under

TOLERANCE, SETS = 0.05, 1000


def trials(probabilities: np.ndarray, labels: np.ndarray, size: int) -> dict[str, float]:
    """Means over the sets. Labels only score the rules that were chosen without them."""
    each, draw = Trials.of(probabilities, np.c_[[*CANDIDATES]], 1), np.random.default_rng(0)
    right = [
        np.mean(answers_under(ExitPolicy.of(x), probabilities)[0] == labels) for x in CANDIDATES
    ]
    on_pool = np.c_[each.changed.mean(1), probabilities.shape[1] / each.layers.mean(1), right]
    drawn = (draw.integers(len(labels), size=size) for _ in range(SETS))
    found = on_pool[[within_tolerance(each.changed[:, rows], TOLERANCE) for rows in drawn]]
    means = dict(
        zip(("disagreement", "speedup", "accuracy"), found.mean(0).round(4).tolist(), strict=True)
    )
    return {"texts": size, "sets_over_tolerance": int((found[:, 0] > TOLERANCE).sum()), **means}


def main() -> None:
    flags = pool_parser("accuracy.tolerance", __doc__).parse_args()
    probabilities, labels = pool_pass(flags.run, flags.pool, flags.data_dir)
    report = {
        "pool": len(labels),
        "full_depth_accuracy": float((probabilities[:, -1].argmax(-1) == labels).mean()),
        "trials": [trials(probabilities, labels, size) for size in (100, 400, 1600)],
    }
    write_json(flags.out, report)


if __name__ == "__main__":
    main()

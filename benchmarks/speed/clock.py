"""How much sooner a run answers with its own exit rule than at full depth, on the clock."""

import time

import dadee_jax
from benchmarks.common import pool_examples, pool_parser, write_json
from benchmarks.speed.harness import in_turns, median_and_range, ratios
from dadee_jax.evaluation.cost import layer_speedup
from dadee_jax.exits.predictor import Predictor

_RULES = {"full depth": False, "early exit": None}


def timed(model: Predictor, texts: list[str], rounds: int) -> dict[str, object]:
    """In bulk, with tokenising. Every round has the same texts, so that none has to compile."""
    exits = model.predict(texts).exit_layers
    seconds: dict[str, list[float]] = {name: [] for name in _RULES}
    for _, name in in_turns(list(_RULES), rounds):
        start = time.perf_counter()
        model.predict(texts, exit=_RULES[name])
        seconds[name].append(time.perf_counter() - start)
    return {
        "texts": len(texts),
        "rounds": rounds,
        "ms_a_text": {
            k: median_and_range([1000 * x / len(texts) for x in v]) for k, v in seconds.items()
        },
        "speedup_in_layers": round(layer_speedup(exits, model.num_layers), 3),
        "speedup_on_the_clock": ratios(*seconds.values()),
    }


def main() -> None:
    parser = pool_parser("speed.clock", __doc__)
    parser.add_argument("--texts", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    texts = pool_examples(flags.run, flags.pool, flags.data_dir)[0]
    model = dadee_jax.load(flags.run)
    assert isinstance(model, Predictor)
    write_json(flags.out, timed(model, texts[: flags.texts], flags.rounds))


if __name__ == "__main__":
    main()

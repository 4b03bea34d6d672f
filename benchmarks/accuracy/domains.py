"""One model for a tree of the six review domains, beside one pooled model and a model each.

Every domain is scored with early exit on the same 1,000 texts, which nothing trains on.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.fits import Rows, names_of, read, train
from benchmarks.accuracy.probe import DOMAINS
from benchmarks.common import processor, write_json
from dadee_jax.data import splits
from dadee_jax.engine.model import JaxModel
from dadee_jax.fitting.new_domain import with_domain
from dadee_jax.settings import DEFAULT_DATA_DIR

_TESTED, _DRAWS = 1000, 3
_FLAG_PRAISE = ("books", "dvd", "imdb")  # In the task of disagreement. The rest flag complaints.

ByDomain = dict[str, Rows]


def joined(parts: ByDomain, keeps_domains: bool = False) -> Rows:
    texts, hashes, labels = (np.concatenate([x[i] for x in parts.values()]) for i in range(3))
    domains = np.repeat([*parts], [len(x.texts) for x in parts.values()]).astype(object)
    return Rows(texts, hashes, labels, domains if keeps_domains else None)


def scores(model: JaxModel, test: Rows, name: str | None = None) -> dict[str, float]:
    """A model with domains routes the texts, unless `name` is theirs."""
    tokens = model.text_tokenizer.encode(test.texts)
    if model.router:
        named = model.model_config.domains.index(name) if name else model.router.route(tokens)
        tokens = tokens.in_domains(named)
    probabilities, layers = (outputs := model.outputs(tokens)).under(model.rule)
    found = {
        "accuracy": names_of(model, probabilities.argmax(1)) == test.labels,
        "full_depth": names_of(model, outputs.answers) == test.labels,
        "mean_exit": layers,
    }
    return {key: round(float(x.mean()), 4) for key, x in found.items()}


def compare(labelled: ByDomain, unlabelled: ByDomain, tests: ByDomain) -> dict[str, Any]:
    """A domain without labels gets its own model from the labelled ones nearest in the tree."""
    model = train({}, *(joined(x, True) for x in (labelled, unlabelled, tests))).model()
    pooled = train({}, *map(joined, (labelled, unlabelled, tests))).model()
    tree, found = model.model_config.tree, {}
    assert tree is not None
    for name, test in tests.items():
        related = dict(zip(labelled, tree.shared_nodes(name, [*labelled]), strict=True))
        nearest = {k: x for k, x in labelled.items() if related[k] == max(related.values())}
        found[name] = {
            "tree": scores(model, test, name),
            "routed": scores(model, test),
            "pooled": scores(pooled, test),
            "each": scores(train({}, joined(nearest), unlabelled[name], test).model(), test),
        }
    return found


def measure(data_dir: str) -> Iterator[tuple[str, dict[str, Any]]]:
    tests, pools = {}, {}
    for name in DOMAINS:
        whole = read(f"sentiment:{name}", data_dir)
        tested = splits.sample(np.arange(len(whole.texts)), whole.hashes, _TESTED, 0)
        rest = ~np.isin(whole.hashes, whole.hashes[tested])
        tests[name], pools[name] = whole.take(tested), whole.take(rest)

    def divided(pools: ByDomain, count: int, draw: int) -> list[ByDomain]:
        orders = {
            k: np.random.default_rng(draw).permutation(len(x.texts)) for k, x in pools.items()
        }
        sides = slice(count), slice(count, None)
        return [{k: x.take(orders[k][side]) for k, x in pools.items()} for side in sides]

    def flagged(parts: ByDomain) -> ByDomain:
        return {
            k: x._replace(
                labels=np.where((x.labels == "positive") == (k in _FLAG_PRAISE), "y", "n")
            )
            for k, x in parts.items()
        }

    for draw in range(_DRAWS):
        labelled, unlabelled = divided(pools, 50, draw)
        yield "50 labels a domain", compare(labelled, unlabelled, tests)
    labelled, unlabelled = divided(flagged(pools), 200, 0)
    del labelled["kitchen"]
    yield "domains disagree", compare(labelled, unlabelled, flagged(tests))
    for name, test in tests.items():
        others = {k: x for k, x in pools.items() if k != name}
        found = compare(others, {name: pools[name]}, {name: test})
        some = joined({k: x.take(np.arange(10)) for k, x in tests.items() if k != name}, True)
        without = train({}, joined(others, True), None, some)
        model, aim = without.model(), without.settings.exit
        grown = with_domain(model, name, model.text_tokenizer.encode(pools[name].texts), aim)[0]
        found[name]["added"] = scores(grown, test, name)
        yield "one domain unlabelled", found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.domains", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    report: dict[str, Any] = {"processor": processor(), "settings": {}}
    for setting, found in measure(flags.data_dir):
        report["settings"].setdefault(setting, []).append(found)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()

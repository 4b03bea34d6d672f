"""One model for a tree of the six review domains, beside one pooled model and a model each.

Every domain is scored with early exit on the same 1,000 texts, which nothing trains on.
"""

import argparse
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.probe import DOMAINS, Reader, Source, Texts, auto_settings
from benchmarks.common import processor, write_json
from dadee_jax.commands.add_domain import attached
from dadee_jax.data import splits
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.loading import SavedModel
from dadee_jax.exits.rules import FULL_DEPTH, answers_under, for_texts
from dadee_jax.fitting.domains import calibrate_domains
from dadee_jax.fitting.probe_domains import Placed, fit_domain_exits, fit_teachers
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import DEFAULT_DATA_DIR, Settings
from dadee_jax.students.ridge import Encoded
from dadee_jax.tree.kin import arrange, kinship

_TESTED, _DRAWS = 1000, 3
_FLAG_PRAISE = ("books", "dvd", "imdb")  # In the task of disagreement. The rest flag complaints.

ByDomain = dict[str, Texts]


def joined(parts: ByDomain, names: list[str] | None = None) -> Texts:
    """With `names`, each text keeps its domain."""
    each = [
        x.tokens.in_domains(np.full(len(x.texts), names.index(k))) if names else x.tokens
        for k, x in parts.items()
    ]
    texts, hashes, labels, _, features = zip(*parts.values(), strict=True)
    tokens = functools.reduce(Tokens.joined, each)
    return Texts._make(
        [*map(np.concatenate, (texts, hashes, labels)), tokens, np.concatenate(features)]
    )


def tree_model(
    read: Reader, settings: Settings, labelled: ByDomain, unlabelled: ByDomain
) -> SavedModel:
    """As a run with a domain column makes it."""
    names, c, aim = sorted({*labelled, *unlabelled}), read.classifier, settings.exit
    source = Source(settings, joined(labelled, names), ["negative", "positive"])
    whole = joined(unlabelled, names) if unlabelled else source.train.take(np.arange(0))
    held_out = splits.draws(whole.hashes, settings.seed, "exit") < aim.calibration_share
    target, calibration = (whole.take(np.flatnonzero(rows)) for rows in (~held_out, held_out))
    tokens: Any = source.train.tokens.joined(target.tokens)
    samples = {k: tokens.subset(np.flatnonzero(tokens.domains == i)) for i, k in enumerate(names)}
    tree, router = arrange(samples, np.asarray(read.encoder["embeddings"]["words"]), None)

    def placed(x: Any, with_labels: bool = True) -> Placed:
        return Placed(x.features, x.tokens.domains, x.labels if with_labels else None)

    texts = placed(source.train), placed(source.validation), placed(target, False)
    teachers, _ = fit_teachers(*texts, tree, names, 2, settings.train.class_weights)
    encoded = Encoded(tokens, np.r_[source.train.features, target.features])
    params = {"encoder": read.encoder, **fit_domain_exits(teachers, encoded, kinship(tree, names))}
    reading = read.tokenizer.max_length, read.tokenizer.truncation, c.dtype
    config = ModelConfig("", c.architecture, source.names, False, c.pooling, *reading)
    config = dataclasses.replace(config, first_exit=0, domains=names, tree=tree)
    model = SavedModel(config, "adapt", params, read.tokenizer, FULL_DEPTH, router)
    unseen = source.validation.tokens.joined(calibration.tokens)
    rule, _ = calibrate_domains(config, lambda x: model.outputs(x).probabilities, unseen, aim)
    return dataclasses.replace(model, rule=rule)


def scores(rule: Any, probabilities: np.ndarray, test: Texts) -> dict[str, float]:
    answers, layers = answers_under(rule, probabilities, 0)
    full = probabilities[:, -1].argmax(1)
    found = {
        "accuracy": answers == test.labels,
        "full_depth": full == test.labels,
        "mean_exit": layers,
    }
    return {key: round(float(x.mean()), 4) for key, x in found.items()}


def tree_scores(model: SavedModel, name: str, test: Texts) -> dict[str, Any]:
    def under(domains: np.ndarray) -> dict[str, float]:
        outputs = model.outputs(test.tokens.in_domains(domains))
        return scores(for_texts(model.rule, domains), outputs.probabilities, test)

    assert model.router is not None
    routed, own = model.router.route(test.tokens), model.model_config.domains.index(name)
    as_routed = under(routed) | {"own_domain": float(np.mean(routed == own))}
    return {"tree": under(np.full(len(routed), own)), "routed": as_routed}


def compare(
    read: Reader, settings: Settings, labelled: ByDomain, unlabelled: ByDomain, tests: ByDomain
) -> dict[str, Any]:
    """A domain without labels gets its own model from the labelled ones nearest in the tree."""

    def plain(sources: ByDomain, targets: ByDomain) -> Any:
        source, target = joined(sources), joined(targets)
        model, rule = Source(settings, source, ["negative", "positive"]).adapted(target)
        return lambda test: scores(rule, model(test), test)

    model, pooled = tree_model(read, settings, labelled, unlabelled), plain(labelled, unlabelled)
    tree, found = model.model_config.tree, {}
    assert tree is not None
    for name, test in tests.items():
        kin = dict(zip(labelled, tree.shared_nodes(name, [*labelled]), strict=True))
        nearest = {k: x for k, x in labelled.items() if kin[k] == max(kin.values())}
        each = plain(nearest, {name: unlabelled[name]})(test)
        found[name] = tree_scores(model, name, test) | {"pooled": pooled(test), "each": each}
    return found


def measure(settings: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
    read, tests, pools = Reader(settings), {}, {}
    for name in DOMAINS:
        whole = read(f"sentiment:{name}")[0]
        tested = splits.sample(np.arange(len(whole.texts)), whole.hashes, _TESTED, settings.seed)
        rest = np.flatnonzero(~np.isin(whole.hashes, whole.hashes[tested]))
        tests[name], pools[name] = whole.take(tested), whole.take(rest)

    def divided(pools: ByDomain, count: int, draw: int) -> list[ByDomain]:
        orders = {
            k: np.random.default_rng(draw).permutation(len(x.texts)) for k, x in pools.items()
        }
        sides = slice(count), slice(count, None)
        return [{k: x.take(orders[k][side]) for k, x in pools.items()} for side in sides]

    def flagged(parts: ByDomain) -> ByDomain:
        return {k: x._replace(labels=x.labels ^ (k in _FLAG_PRAISE)) for k, x in parts.items()}

    for draw in range(_DRAWS):
        labelled, unlabelled = divided(pools, 50, draw)
        yield "50 labels a domain", compare(read, settings, labelled, unlabelled, tests)
    labelled, unlabelled = divided(flagged(pools), 200, 0)
    del labelled["kitchen"]
    yield "domains disagree", compare(read, settings, labelled, unlabelled, flagged(tests))
    for name, test in tests.items():
        others = {k: x for k, x in pools.items() if k != name}
        found = compare(read, settings, others, {name: pools[name]}, {name: test})
        without = tree_model(read, settings, others, {})
        grown = attached(without, name, pools[name].tokens, settings.exit)[0]
        found[name]["added"] = tree_scores(grown, name, test)["tree"]
        yield "one domain unlabelled", found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.domains", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--data-dir", default=DEFAULT_DATA_DIR)
    flags = parser.parse_args()
    report: dict[str, Any] = {"processor": processor(), "settings": {}}
    for setting, found in measure(auto_settings(flags.data_dir)):
        report["settings"].setdefault(setting, []).append(found)
        write_json(flags.out, report)


if __name__ == "__main__":
    main()

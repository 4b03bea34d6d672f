"""What a run with many domains adds: the tree, a threshold for each, and each one's scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dadee_jax.data import splits
from dadee_jax.data.corpus import Corpus
from dadee_jax.data.tokens import TextTokenizer, Tokens
from dadee_jax.exits.calibration import calibrate_domain, texts_needed
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import Thresholds, for_texts
from dadee_jax.exits.selection import score_rule, scores_by_domain
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import ExitSettings
from dadee_jax.tree.kin import kinship, nearest_rows
from dadee_jax.tree.text_router import TextRouter

_SAMPLED = 1000  # Texts of a domain in each file, for its Gaussian.
_WITH_BORROWED = 400

FullPass = Callable[[Tokens], np.ndarray]  # Probabilities [texts, exits, classes].


def domain_samples(corpus: Corpus, tokenizer: TextTokenizer) -> dict[str, Tokens]:
    texts: dict[str, list[Any]] = {name: [] for name in corpus.domain_names}
    for part in (corpus.source_train, corpus.target_train):
        domains = part.domains_in(corpus.domain_names)
        for index, found in enumerate(texts.values()):
            rows = splits.sample(part.rows[domains == index], part.inventory.hashes, _SAMPLED, 0)
            found += (x.texts for x in part._replace(rows=rows).examples())
    return {name: tokenizer.encode(found) for name, found in texts.items()}


def calibrate_domains(
    config: ModelConfig, full_pass: FullPass, held_out: Tokens, exit_settings: ExitSettings
) -> tuple[Thresholds, dict[str, Any]]:
    """A domain with too few texts of its own borrows its kin's, and has no guarantee."""
    assert config.tree is not None and held_out.domains is not None
    needed = texts_needed(exit_settings.tolerance or 0.05)
    kin, found = kinship(config.tree, config.domains), {}
    for index, name in enumerate(config.domains):
        own = int(np.sum(held_out.domains == index))
        count = own if own >= needed else max(needed, _WITH_BORROWED)
        rows = nearest_rows(kin[index, held_out.domains], count)
        probabilities = full_pass(held_out.subset(rows).in_domains(np.full(len(rows), index)))
        found[name] = calibrate_domain(
            probabilities, len(rows) - own, config.label_names, exit_settings
        )
    rule = Thresholds(tuple(threshold for threshold, _ in found.values()))
    return rule, {"domains": {name: record for name, (_, record) in found.items()}}


def domain_results(
    config: ModelConfig,
    rule: Any,
    router: TextRouter,
    full_pass: FullPass,
    of_part: Callable[[str], ExitOutputs],
    tokens: dict[str, Tokens],
    corpus: Corpus,
) -> dict[str, Any]:
    """What results.json gains. A domain's test texts are the target's, and are scored as named."""
    test, labels, names = tokens["target_test"], corpus.test_labels, config.label_names
    routed = test.in_domains(router.route(test))

    def by_domain(part: str, labels: np.ndarray | None) -> dict[str, Any]:
        outputs = of_part(part)
        return scores_by_domain(config, rule, outputs.probabilities, outputs.domains, labels)

    on_test = by_domain("target_test", labels)
    on_validation = by_domain("source_validation", corpus.source_validation.labels)
    as_routed = score_rule(for_texts(rule, routed.domains), full_pass(routed), labels, names, 0)
    return {
        "tree": vars(config.tree),
        "routing": {
            "own_domain": float(np.mean(routed.domains == test.domains)),
            **{key: as_routed[key] for key in ("accuracy", "macro_f1", "speedup")},
        },
        "domains": {
            name: {
                "labelled": int(np.sum(tokens["source_train"].domains == index)),
                "unlabelled": int(np.sum(tokens["target_train"].domains == index)),
                "threshold": rule.confidences[index],
                "source_validation": on_validation.get(name),
                "test": on_test.get(name),
            }
            for index, name in enumerate(config.domains)
        },
    }

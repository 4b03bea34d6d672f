"""The test perplexities of a hierarchy run, in domain and out of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.base.progress import progress_bar
from dadee_jax.data.blocks import Blocks
from dadee_jax.data.domains import DomainStreams
from dadee_jax.engine.decoder import Decoder, as_paths, perplexity
from dadee_jax.evaluation.intervals import perplexity_ratio
from dadee_jax.methods.tree_adapters import AdapterLayout
from dadee_jax.models.classifier import Params
from dadee_jax.run_folder.configs import TreeConfig
from dadee_jax.tree.routing import Router, best_leaves, domain_votes

_COMPARED = {
    "in_domain": [("tree", "plain"), ("tree", "shared"), ("tree", "per_domain")],
    "unseen": [("two_paths", x) for x in ("plain", "one_path", "shared", "per_domain")]
    + [("one_path", "shared")],
}


class Trained(NamedTuple):
    decoder: Decoder
    backbone: Params
    tree_config: TreeConfig
    router: Router
    models: dict[str, tuple[Params, AdapterLayout]]  # "tree", and any baselines.


def score_domains(
    trained: Trained, domains: Mapping[str, DomainStreams], limit: int
) -> dict[str, Any]:
    rows: dict[str, dict[str, Any]] = {setting: {} for setting in _COMPARED}
    losses: dict[str, list[dict[str, np.ndarray]]] = {setting: [] for setting in _COMPARED}
    with progress_bar("scoring", len(domains), "domain") as bar:
        for name, domain in domains.items():
            blocks = domain.test.sample(limit)
            more: dict[str, Any] = {}
            if name in trained.tree_config.domains:
                setting, found = "in_domain", _as_domain(trained, name, blocks, [*trained.models])
            else:
                setting, (found, more) = "unseen", _unseen(trained, domain, blocks)
            scores = {model: perplexity(x, blocks) for model, x in found.items()}
            rows[setting][name] = {"tokens": int(blocks.real.sum()), "perplexity": scores, **more}
            losses[setting].append({model: x / blocks.real.sum(1) for model, x in found.items()})
            bar.update()
    comparisons = [
        {"setting": setting, "model": model, "against": other}
        | perplexity_ratio([x[model] - x[other] for x in losses[setting]])
        for setting, pairs in _COMPARED.items()
        for model, other in pairs
        if losses[setting] and other in losses[setting][0]
    ]
    return {**rows, "comparisons": comparisons}


def _as_domain(
    trained: Trained, name: str, blocks: Blocks, models: list[str]
) -> dict[str, np.ndarray]:
    """Each block's loss under plain GPT-2, and under each model's adapters for that domain."""
    found = {"plain": trained.decoder.all_losses(trained.backbone, None, blocks, None)}
    for model in models:
        adapters, layout = trained.models[model]
        paths = as_paths([layout.mixtures[name]] * len(blocks.ids), layout.slots)
        found[model] = trained.decoder.all_losses(trained.backbone, adapters, blocks, paths)
    return found


def _unseen(
    trained: Trained, domain: DomainStreams, blocks: Blocks
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Routed by other documents than those that are scored."""
    decoder, backbone, tree_config, router, models = trained
    sample = decoder.representations(backbone, domain.train.sample(tree_config.routing_blocks))
    votes, tree = domain_votes(router, tree_config.domains, sample), tree_config.tree
    best = best_leaves(tree, votes, 2)

    def through(*leaves: int) -> np.ndarray:
        paths = as_paths([tree.mixture(leaves)] * len(blocks.ids), tree.longest_path * len(leaves))
        return decoder.all_losses(backbone, models["tree"][0], blocks, paths)

    single = {leaf: through(leaf) for leaf in tree.leaves}
    found = _as_domain(trained, next(iter(votes)), blocks, [x for x in models if x != "tree"])
    found["one_path"] = single[best[0]]
    found["two_paths"] = through(*best) if len(best) > 1 else single[best[0]]
    return found, {
        "votes": votes,
        "paths": [tree.domains[leaf] for leaf in best],
        "by_path": {tree.names[leaf]: perplexity(x, blocks) for leaf, x in single.items()},
    }

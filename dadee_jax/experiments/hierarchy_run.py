"""From a hierarchy's settings to a finished run's folder. A finished stage is skipped."""

import dataclasses
import json
import logging
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from dadee_jax import storage
from dadee_jax.analysis.tree_report import render_tree_report
from dadee_jax.data.domains import Domain, split_domains
from dadee_jax.data.tokens import uncut
from dadee_jax.errors import InputError
from dadee_jax.experiments.folder import FORMAT_VERSION, HIERARCHY_STAGES, RunFolder
from dadee_jax.experiments.hierarchy_data import Choice, choose_domains, given_tree
from dadee_jax.experiments.hierarchy_folder import read_router, read_tree_card, router_bytes
from dadee_jax.experiments.hierarchy_scores import Trained, score_domains
from dadee_jax.experiments.provenance import hierarchy_changes
from dadee_jax.experiments.workdir import Intent, Workdir, claimed, on_leader, stages_from
from dadee_jax.hierarchy.decoder import Decoder
from dadee_jax.hierarchy.language_model import TreeCard
from dadee_jax.hierarchy.training import Wiring, adapter_task, wirings
from dadee_jax.hierarchy.tree import Tree
from dadee_jax.inference.compile_cache import enable_compile_cache
from dadee_jax.models import gpt2, pretrained
from dadee_jax.models.classifier import Params, compute_dtype
from dadee_jax.progress import progress_bar
from dadee_jax.settings import HierarchyRun, validate_hierarchy
from dadee_jax.training import tensorboard
from dadee_jax.training.checkpoints import load_weights, save_weights
from dadee_jax.training.devices import Devices
from dadee_jax.training.loop import Loop
from dadee_jax.training.metrics import MetricsLog

_log = logging.getLogger(__name__)
_STAGE_OF = {"tree": "train", "shared": "shared", "per_domain": "per_domain"}  # By model.


class Frozen(NamedTuple):
    decoder: Decoder
    backbone: Params
    tokenizer: Tokenizer
    separator: int


def run_hierarchy(
    settings: HierarchyRun, folder: RunFolder, restart_from: str | None
) -> dict[str, Any]:
    if settings.log.tensorboard:
        tensorboard.check_installed()
    redone, choice = stages_from(restart_from, HIERARCHY_STAGES), choose_domains(settings)
    enable_compile_cache()
    with claimed(folder, _intent(settings, choice), redone) as work:
        if work is None:
            return dict(storage.read_json(folder.results))
        frozen = _frozen(settings, work)
        _log.info("Running on %s, in %s.", frozen.decoder.devices.describe(), folder.path)
        with work.token_cache() as cache:
            stock, text_encoder = choice.stock, uncut(frozen.tokenizer)
            with storage.writing(cache):
                tokens = text_encoder.encode_cached(stock.texts(), cache, stock.fingerprint)
            width = settings.model.max_length
            domains, too_small = split_domains(
                stock, tokens, frozen.separator, width, settings.seed
            )
            seen = {name: domains[name] for name in choice.trained if name in domains}
            _check_enough(seen, too_small)
            log = work.begin(
                {folder.tokenizer: frozen.tokenizer.to_str().encode()}, settings.log.tensorboard
            )
            if not work.is_finished("tree"):
                _build_tree(
                    settings, work, frozen, seen, given_tree(settings, stock.sites, [*seen])
                )
            trained = _train_all(settings, work, frozen, seen, log)
            results = _describe(settings, work, trained, domains) | {"too_small": too_small}
            results |= score_domains(trained, domains, settings.corpus.max_test_blocks)
        return work.conclude(results, lambda: render_tree_report(results, log.records))


def _intent(settings: HierarchyRun, choice: Choice) -> Intent:
    config, folders = dataclasses.asdict(settings), choice.stock.sites.folders
    tree = (
        given_tree(settings, choice.stock.sites, choice.trained) if any(folders.values()) else None
    )
    data = {"corpus": choice.stock.fingerprint, "folder": str(tree and tree.parents)}

    def changes(stored: dict[str, Any]) -> dict[str, list[str]]:
        old = dataclasses.asdict(validate_hierarchy(stored["config"])) | {"data": stored["data"]}
        return hierarchy_changes(old, json.loads(json.dumps(config)) | {"data": data})

    return Intent("hierarchy", HIERARCHY_STAGES, config, data, changes)


def _frozen(settings: HierarchyRun, work: Workdir) -> Frozen:
    """From the folder once it is there, so that a resume needs no network."""
    model, folder, devices = (
        settings.model,
        work.folder,
        Devices.everywhere(settings.sharding.parameters),
    )
    if work.is_finished("tree"):
        card, tokenizer = read_tree_card(folder), folder.read_tokenizer()
        a, separator = card.architecture, card.separator
        backbone = load_weights(folder.weights("tree"), devices)
    else:
        a, separator = gpt2.load_architecture(model.name)
        if not 2 <= model.max_length <= a.max_length:
            raise InputError(
                f"model.max_length must be from 2 to {a.max_length} for {model.name}, "
                f"not {model.max_length}."
            )
        tokenizer = pretrained.load_tokenizer(model.name, a)[0]
        backbone = devices.put_state(gpt2.load_weights(model.name, a))
    return Frozen(
        Decoder(a, devices, compute_dtype(model.dtype), model.remat), backbone, tokenizer, separator
    )


def _check_enough(seen: dict[str, Domain], too_small: dict[str, str]) -> None:
    for name, reason in too_small.items():
        _log.warning("%s is too small to use: %s.", name, reason)
    if len(seen) < 2:
        name, reason = next(iter(too_small.items()))
        raise InputError(
            f"A hierarchy needs two domains to train on, and {len(too_small)} are too small, "
            f"which leaves {len(seen)}. For example {name}: {reason}."
        )


def _build_tree(
    settings: HierarchyRun,
    work: Workdir,
    frozen: Frozen,
    seen: dict[str, Domain],
    given: Tree | None,
) -> None:
    from dadee_jax.hierarchy import clustering  # Late, because scikit-learn takes a second.

    chosen, folder, found = settings.hierarchy, work.folder, {}
    with progress_bar("representations", len(seen), "domain") as bar:
        for name, domain in seen.items():
            blocks = domain.train.sample(chosen.clustering_blocks)
            found[name] = frozen.decoder.representations(frozen.backbone, blocks)
            bar.update()
    if given is None:
        tree, router, counts = clustering.find_tree(found, chosen.pca_dimensions, settings.seed)
    else:
        tree, router, counts = clustering.fit_router(given, found, chosen.pca_dimensions)
    card = TreeCard(
        backbone=settings.model.name,
        architecture=frozen.decoder.architecture,
        dtype=settings.model.dtype,
        max_length=settings.model.max_length,
        separator=frozen.separator,
        routing_blocks=chosen.clustering_blocks,
        domains=[*seen],
        tree=tree,
    )
    _log.info("The tree has %d leaves and %d nodes.", len(tree.leaves), len(tree.parents))
    save_weights(folder.weights("tree"), frozen.backbone)
    on_leader(storage.write_json, folder.model, dataclasses.asdict(card))
    on_leader(storage.write_bytes, folder.router, router_bytes(router))
    work.finish(
        "tree",
        {"given": given is not None, "clusters": dict(zip(seen, counts.tolist(), strict=True))},
    )


def _train_all(
    settings: HierarchyRun, work: Workdir, frozen: Frozen, seen: dict[str, Domain], log: MetricsLog
) -> Trained:
    folder, devices, card = work.folder, frozen.decoder.devices, read_tree_card(work.folder)
    wired = wirings(card.tree, card.domains, settings.hierarchy.adapter_width)
    wanted = [*wired] if settings.hierarchy.baselines else ["tree"]
    for model in wanted:
        if not work.is_finished(stage := _STAGE_OF[model]):
            task = adapter_task(settings, frozen.decoder, frozen.backbone, seen, wired[model])
            adapters, summary = Loop(
                stage, task, folder.progress(stage), log, devices, settings
            ).run()
            save_weights(folder.weights(stage), adapters)
            work.finish(stage, summary)
        if not settings.checkpoint.keep_optimizer_state:
            on_leader(storage.remove, folder.progress(stage))
    models = {m: (load_weights(folder.weights(_STAGE_OF[m]), devices), wired[m]) for m in wanted}
    return Trained(frozen.decoder, frozen.backbone, card, read_router(folder), models)


def _describe(
    settings: HierarchyRun, work: Workdir, trained: Trained, domains: dict[str, Domain]
) -> dict[str, Any]:
    done, a = work.manifest["stages"], trained.card.architecture

    def model_facts(model: str, wiring: Wiring) -> dict[str, Any]:
        stage = {key: value for key, value in done[_STAGE_OF[model]].items() if key != "code"}
        tokens = stage["steps"] * settings.train.batch_size * settings.model.max_length
        parameters = wiring.parameters(a.num_layers, a.hidden_size)
        return stage | {"tokens": tokens, "adapter_width": wiring.width, "parameters": parameters}

    return {
        "format_version": FORMAT_VERSION,
        "task": "hierarchy",
        "seed": settings.seed,
        "backbone": settings.model.name,
        "devices": trained.decoder.devices.describe(),
        "data": {
            name: {k: x.tokens for k, x in d._asdict().items()} for name, d in domains.items()
        },
        "tree": dataclasses.asdict(trained.card.tree) | {"given": done["tree"]["given"]},
        "clusters": done["tree"]["clusters"],
        "training": {
            model: model_facts(model, wiring) for model, (_, wiring) in trained.models.items()
        },
    }

"""From a hierarchy's settings to a finished run's folder. A finished stage is skipped."""

import dataclasses
import json
import logging
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.progress import progress_bar
from dadee_jax.data.tokens import uncut
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.weights import load_weights, save_weights
from dadee_jax.hierarchy import gpt2
from dadee_jax.hierarchy.decoder import Decoder
from dadee_jax.hierarchy.domains import DomainSplit, choose_domains, given_tree
from dadee_jax.hierarchy.results import Trained, cluster_map, score_domains
from dadee_jax.hierarchy.streams import DomainStreams, split_domains
from dadee_jax.hierarchy.tree_adapters import AdapterLayout, adapter_layouts, adapter_task
from dadee_jax.models import pretrained
from dadee_jax.models.classifier import Params, compute_dtype
from dadee_jax.reports.tree_report import render_tree_report
from dadee_jax.run_folder.configs import TreeConfig
from dadee_jax.run_folder.layout import FORMAT_VERSION, HIERARCHY_STAGES, RunFolder
from dadee_jax.run_folder.provenance import hierarchy_changes
from dadee_jax.run_folder.tensors import tensor_bytes
from dadee_jax.settings import HierarchySettings, validate_hierarchy
from dadee_jax.training import tensorboard
from dadee_jax.training.loop import Loop
from dadee_jax.training.metrics import MetricsLog
from dadee_jax.training.workdir import RunSpec, Workdir, claimed, on_leader, stages_from
from dadee_jax.tree.tree import Tree

_log = logging.getLogger(__name__)
_STAGE_OF = {"tree": "train", "shared": "shared", "per_domain": "per_domain"}  # By model.


class FrozenGpt2(NamedTuple):
    decoder: Decoder
    backbone: Params
    tokenizer: Tokenizer
    separator: int


def run_hierarchy(
    settings: HierarchySettings, folder: RunFolder, restart_from: str | None
) -> dict[str, Any]:
    if settings.log.tensorboard:
        tensorboard.check_installed()
    redone, split = stages_from(restart_from, HIERARCHY_STAGES), choose_domains(settings)
    enable_compile_cache()
    with claimed(folder, _run_spec(settings, split), redone) as work:
        if work is None:
            return dict(storage.read_json(folder.results))
        frozen = _frozen(settings, work)
        _log.info("Running on %s, in %s.", frozen.decoder.devices.describe(), folder.path)
        with work.token_cache() as cache:
            inventory, tokenizer = split.inventory, uncut(frozen.tokenizer)
            with storage.writing(cache):
                tokens = tokenizer.encode_cached(inventory.texts(), cache, inventory.fingerprint)
            width = settings.model.max_length
            domains, too_small = split_domains(
                inventory, tokens, frozen.separator, width, settings.seed
            )
            seen = {name: domains[name] for name in split.trained if name in domains}
            _check_enough(seen, too_small)
            files = {folder.tokenizer: frozen.tokenizer.to_str().encode()}
            log = work.begin(files, settings.log.tensorboard)
            if not work.is_finished("tree"):
                given = given_tree(settings, inventory.sites, [*seen])
                _build_tree(settings, work, frozen, seen, given)
            trained = _train_all(settings, work, frozen, seen, log)
            results = _describe(settings, work, trained, domains) | {"too_small": too_small}
            results |= score_domains(trained, domains, settings)
            results["map"] = cluster_map(trained, domains, settings.corpus.max_test_blocks)
        return work.conclude(results, lambda: render_tree_report(results, log.records))


def _run_spec(settings: HierarchySettings, split: DomainSplit) -> RunSpec:
    config, sites = dataclasses.asdict(settings), split.inventory.sites
    tree = given_tree(settings, sites, split.trained) if any(sites.folders.values()) else None
    data = {"corpus": split.inventory.fingerprint, "folder": str(tree and tree.parents)}

    def changes(stored: dict[str, Any]) -> dict[str, list[str]]:
        old = dataclasses.asdict(validate_hierarchy(stored["config"])) | {"data": stored["data"]}
        return hierarchy_changes(old, json.loads(json.dumps(config)) | {"data": data})

    return RunSpec("hierarchy", HIERARCHY_STAGES, config, data, changes)


def _frozen(settings: HierarchySettings, work: Workdir) -> FrozenGpt2:
    """From the folder once it is there, so that a resume needs no network."""
    model = settings.model
    folder = work.folder
    devices = Devices.everywhere(settings.sharding.parameters)
    if work.is_finished("tree"):
        tree_config, tokenizer = folder.read_tree_config(), folder.read_tokenizer()
        a, separator = tree_config.architecture, tree_config.separator
        backbone = load_weights(folder.weights("tree"), devices)
    else:
        a, separator = gpt2.load_architecture(model.reference)
        if not 2 <= model.max_length <= a.max_length:
            raise InputError(
                f"model.max_length must be from 2 to {a.max_length} for {model.name}, "
                f"not {model.max_length}."
            )
        tokenizer = pretrained.load_tokenizer(model.reference, a)[0]
        backbone = devices.put_state(gpt2.load_backbone(model.reference, a))
    return FrozenGpt2(
        Decoder(a, devices, compute_dtype(model.dtype), model.remat), backbone, tokenizer, separator
    )


def _check_enough(seen: dict[str, DomainStreams], too_small: dict[str, str]) -> None:
    for name, reason in too_small.items():
        _log.warning("%s is too small to use: %s.", name, reason)
    if len(seen) < 2:
        name, reason = next(iter(too_small.items()))
        raise InputError(
            f"A hierarchy needs two domains to train on, and {len(too_small)} are too small, "
            f"which leaves {len(seen)}. For example {name}: {reason}."
        )


def _build_tree(
    settings: HierarchySettings,
    work: Workdir,
    frozen: FrozenGpt2,
    seen: dict[str, DomainStreams],
    given: Tree | None,
) -> None:
    from dadee_jax.tree import clustering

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
    tree_config = TreeConfig(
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
    on_leader(storage.write_json, folder.model, dataclasses.asdict(tree_config))
    on_leader(storage.write_bytes, folder.router, tensor_bytes(router._asdict()))
    clusters = dict(zip(seen, counts.tolist(), strict=True))
    work.finish("tree", {"given": given is not None, "clusters": clusters})


def _train_all(
    settings: HierarchySettings,
    work: Workdir,
    frozen: FrozenGpt2,
    seen: dict[str, DomainStreams],
    log: MetricsLog,
) -> Trained:
    folder = work.folder
    devices = frozen.decoder.devices
    tree_config = work.folder.read_tree_config()
    width = settings.hierarchy.adapter_width
    layouts = adapter_layouts(tree_config.tree, tree_config.domains, width)
    wanted = [*layouts] if settings.hierarchy.baselines else ["tree"]
    for model in wanted:
        if not work.is_finished(stage := _STAGE_OF[model]):
            task = adapter_task(settings, frozen.decoder, frozen.backbone, seen, layouts[model])
            progress = folder.progress(stage)
            adapters, summary = Loop(stage, task, progress, log, devices, settings).run()
            save_weights(folder.weights(stage), adapters)
            work.finish(stage, summary)
        if not settings.checkpoint.keep_optimizer_state:
            on_leader(storage.remove, folder.progress(stage))
    models = {m: (load_weights(folder.weights(_STAGE_OF[m]), devices), layouts[m]) for m in wanted}
    return Trained(frozen.decoder, frozen.backbone, tree_config, folder.read_router(), models)


def _describe(
    settings: HierarchySettings, work: Workdir, trained: Trained, domains: dict[str, DomainStreams]
) -> dict[str, Any]:
    done, a = work.manifest["stages"], trained.tree_config.architecture

    def model_facts(model: str, layout: AdapterLayout) -> dict[str, Any]:
        stage = work.summary(_STAGE_OF[model])
        tokens = stage["steps"] * settings.train.batch_size * settings.model.max_length
        parameters = layout.parameters(a.num_layers, a.hidden_size)
        return stage | {"tokens": tokens, "adapter_width": layout.width, "parameters": parameters}

    return {
        "format_version": FORMAT_VERSION,
        "task": "hierarchy",
        "seed": settings.seed,
        "backbone": settings.model.name,
        "devices": trained.decoder.devices.describe(),
        "data": {
            name: {k: x.tokens for k, x in d._asdict().items()} for name, d in domains.items()
        },
        "tree": dataclasses.asdict(trained.tree_config.tree) | {"given": done["tree"]["given"]},
        "clusters": done["tree"]["clusters"],
        "training": {
            model: model_facts(model, layout) for model, (_, layout) in trained.models.items()
        },
    }

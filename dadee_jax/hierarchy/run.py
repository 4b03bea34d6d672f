"""Takes a hierarchy from its settings to a finished run's folder, skipping finished stages."""

import dataclasses
import json
import logging
from typing import Any

from dadee_jax.base import storage
from dadee_jax.base.errors import InputError
from dadee_jax.base.progress import progress_bar
from dadee_jax.data.tokens import uncut
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.weights import load_weights, save_weights
from dadee_jax.hierarchy.decoder import Decoder
from dadee_jax.hierarchy.domains import DomainStreams, choose_domains, given_tree, split_domains
from dadee_jax.hierarchy.families import family_of
from dadee_jax.hierarchy.results import Trained, cluster_map, score_domains
from dadee_jax.hierarchy.sites import DomainInventory
from dadee_jax.hierarchy.tree_adapters import adapter_layouts, adapter_task
from dadee_jax.models import pretrained
from dadee_jax.models.precision import compute_dtype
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
# The keys are models.
_STAGE_OF = {"tree": "train", "shared": "shared", "per_domain": "per_domain"}


def run_hierarchy(
    settings: HierarchySettings, folder: RunFolder, restart_from: str | None
) -> dict[str, Any]:
    if settings.log.tensorboard:
        tensorboard.check_installed()
    redone = stages_from(restart_from, HIERARCHY_STAGES)
    inventory, to_train = choose_domains(settings)
    enable_compile_cache()
    with claimed(folder, _run_spec(settings, inventory, to_train), redone) as work:
        if work is None:
            return dict(storage.read_json(folder.results))
        run = _Run(settings, work)
        _log.info("Running on %s, in %s.", run.devices.describe(), folder.path)
        with work.token_cache() as cache:
            tokenizer = uncut(run.tokenizer)
            with storage.writing(cache):
                tokens = tokenizer.encode_cached(inventory.texts(), cache, inventory.fingerprint)
            domains, too_small = split_domains(inventory, tokens, run.separator, settings)
            seen = {name: domains[name] for name in to_train if name in domains}
            _check_enough(seen, too_small)
            files = {folder.tokenizer: run.tokenizer.to_str().encode()}
            log = work.begin(files, settings.log.tensorboard)
            if not work.is_finished("tree"):
                run.build_tree(seen, given_tree(settings, inventory.sites, [*seen]))
            trained = run.train(seen, log)
            results = run.describe(trained, domains) | {"too_small": too_small}
            results |= score_domains(trained, domains, settings, run.tokenizer)
            results["map"] = cluster_map(trained, domains, settings.corpus.max_test_blocks)
        return work.conclude(results, lambda: render_tree_report(results, log.records))


def _run_spec(settings: HierarchySettings, inventory: DomainInventory, names: list[str]) -> RunSpec:
    config, sites = dataclasses.asdict(settings), inventory.sites
    tree = given_tree(settings, sites, names) if any(sites.folders.values()) else None
    data = {"corpus": inventory.fingerprint, "folder": str(tree and tree.parents)}

    def changes(stored: dict[str, Any]) -> dict[str, list[str]]:
        old = dataclasses.asdict(validate_hierarchy(stored["config"])) | {"data": stored["data"]}
        return hierarchy_changes(old, json.loads(json.dumps(config)) | {"data": data})

    return RunSpec("hierarchy", HIERARCHY_STAGES, config, data, changes, settings.model.reference)


def _check_enough(seen: dict[str, DomainStreams], too_small: dict[str, str]) -> None:
    for name, reason in too_small.items():
        _log.warning("%s is too small to use: %s.", name, reason)
    if len(seen) < 2:
        name, reason = next(iter(too_small.items()))
        raise InputError(
            f"A hierarchy needs two domains to train on, and {len(too_small)} are too small, "
            f"which leaves {len(seen)}. For example {name}: {reason}."
        )


class _Run:
    """Holds the frozen backbone, and runs the stages that need it."""

    def __init__(self, settings: HierarchySettings, work: Workdir) -> None:
        self.settings, self.work = settings, work
        self.devices = Devices.everywhere(settings.sharding.parameters)
        model, folder = settings.model, work.folder
        if work.is_finished("tree"):  # The folder has the backbone, so a resume needs no network.
            tree_config = folder.read_tree_config()
            a, self.separator = tree_config.architecture, tree_config.separator
            self.tokenizer = folder.read_tokenizer()
            self.backbone = load_weights(folder.weights("tree"), self.devices)
        else:
            family = family_of(model.reference)
            a, self.separator = family.load_architecture(model.reference)
            if not 2 <= model.max_length <= a.max_length:
                raise InputError(
                    f"model.max_length must be from 2 to {a.max_length} for {model.name}, "
                    f"not {model.max_length}."
                )
            self.tokenizer = pretrained.load_tokenizer(model.reference, a)[0]
            self.backbone = self.devices.put_state(family.load_backbone(model.reference, a))
        self.decoder = Decoder(a, self.devices, compute_dtype(model.dtype), model.remat)

    def build_tree(self, seen: dict[str, DomainStreams], given: Tree | None) -> None:
        from dadee_jax.tree import clustering

        settings, folder, found = self.settings, self.work.folder, {}
        dimensions = settings.hierarchy.pca_dimensions
        with progress_bar("representations", len(seen), "domain") as bar:
            for name, domain in seen.items():
                blocks = domain.train.sample(settings.hierarchy.clustering_blocks)
                found[name] = self.decoder.representations(self.backbone, blocks)
                bar.update()
        if given is None:
            tree, router, counts = clustering.find_tree(found, dimensions, settings.seed)
        else:
            tree, router, counts = clustering.fit_router(given, found, dimensions)
        tree_config = TreeConfig(
            backbone=settings.model.name,
            architecture=self.decoder.architecture,
            dtype=settings.model.dtype,
            max_length=settings.model.max_length,
            separator=self.separator,
            routing_blocks=settings.hierarchy.clustering_blocks,
            domains=[*seen],
            tree=tree,
        )
        _log.info("The tree has %d leaves and %d nodes.", len(tree.leaves), len(tree.parents))
        save_weights(folder.weights("tree"), self.backbone)
        on_leader(storage.write_json, folder.model, dataclasses.asdict(tree_config))
        on_leader(storage.write_bytes, folder.router, tensor_bytes(router._asdict()))
        clusters = dict(zip(seen, counts.tolist(), strict=True))
        self.work.finish("tree", {"given": given is not None, "clusters": clusters})

    def train(self, seen: dict[str, DomainStreams], log: MetricsLog) -> Trained:
        settings, folder = self.settings, self.work.folder
        config = folder.read_tree_config()
        layouts = adapter_layouts(config.tree, config.domains, settings.hierarchy.adapter_width)
        if not settings.hierarchy.baselines:
            layouts = {"tree": layouts["tree"]}
        for model, layout in layouts.items():
            if not self.work.is_finished(stage := _STAGE_OF[model]):
                task = adapter_task(settings, self.decoder, self.backbone, seen, layout)
                progress = folder.progress(stage)
                weights, summary = Loop(stage, task, progress, log, self.devices, settings).run()
                save_weights(folder.weights(stage), weights)
                self.work.finish(stage, summary)
            if not settings.checkpoint.keep_optimizer_state:
                on_leader(storage.remove, folder.progress(stage))
        adapters = {x: load_weights(folder.weights(_STAGE_OF[x]), self.devices) for x in layouts}
        return Trained(self.decoder, self.backbone, config, folder.read_router(), adapters, layouts)

    def describe(self, trained: Trained, domains: dict[str, DomainStreams]) -> dict[str, Any]:
        settings, a = self.settings, self.decoder.architecture
        built, training = self.work.summary("tree"), {}
        for model, layout in trained.layouts.items():
            summary = self.work.summary(_STAGE_OF[model])
            training[model] = summary | {
                "tokens": summary["steps"] * settings.train.batch_size * settings.model.max_length,
                "adapter_width": layout.width,
                "parameters": layout.parameters(a.num_layers, a.hidden_size),
            }
        return {
            "format_version": FORMAT_VERSION,
            "task": "hierarchy",
            "seed": settings.seed,
            "backbone": settings.model.name,
            "devices": self.devices.describe(),
            "data": {name: domain.token_counts() for name, domain in domains.items()},
            "tree": dataclasses.asdict(trained.tree_config.tree) | {"given": built["given"]},
            "clusters": built["clusters"],
            "training": training,
        }

"""Scores a hierarchy run's unseen domains alone. It needs only the tree and the shared adapter."""

import argparse
from pathlib import Path

from benchmarks.common import write_json
from dadee_jax.base import storage
from dadee_jax.data.domains import split_domains
from dadee_jax.data.tokens import uncut
from dadee_jax.engine.compile_cache import enable_compile_cache
from dadee_jax.engine.decoder import Decoder
from dadee_jax.engine.devices import Devices
from dadee_jax.engine.weights import load_weights
from dadee_jax.methods.tree_adapters import adapter_layouts
from dadee_jax.pipelines.hierarchy.domains import choose_domains
from dadee_jax.pipelines.hierarchy.results import Trained, cluster_map, score_domains
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.settings import validate_hierarchy


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.routing", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("out", type=Path, help="a JSON file")
    flags = parser.parse_args()
    enable_compile_cache()
    folder, devices = RunFolder(flags.run), Devices.local()
    settings, config = (
        validate_hierarchy(storage.read_json(folder.config)),
        folder.read_tree_config(),
    )
    split = choose_domains(settings)
    tokens = uncut(folder.read_tokenizer()).encode(split.inventory.texts())
    inputs = tokens, config.separator, config.max_length, settings.seed
    domains, _ = split_domains(split.inventory, *inputs)
    layouts = adapter_layouts(config.tree, config.domains, settings.hierarchy.adapter_width)
    backbone, tree, shared = (
        load_weights(folder.weights(stage), devices) for stage in ("tree", "train", "shared")
    )
    models = {"tree": (tree, layouts["tree"]), "shared": (shared, layouts["shared"])}
    decoder = Decoder(config.architecture, devices)
    trained = Trained(decoder, backbone, config, folder.read_router(), models)
    unseen = {name: domains[name] for name in split.unseen}
    found = score_domains(trained, unseen, settings)
    drawn = cluster_map(trained, domains, settings.corpus.max_test_blocks)
    write_json(flags.out, found | {"map": drawn})


if __name__ == "__main__":
    main()

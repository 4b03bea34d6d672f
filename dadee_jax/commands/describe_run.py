"""`dadee info`: what a run or an export holds, and whether it is whole."""

from typing import Any

from dadee_jax.base import storage
from dadee_jax.base.tables import format_facts
from dadee_jax.exits.promise import read_promise
from dadee_jax.reports.promise import promise_verdict
from dadee_jax.reports.summary import calibration_verdict, format_summary, rule_name
from dadee_jax.run_folder.integrity import check_whole
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.run_folder.opening import opened

Facts = list[tuple[str, str]]


def describe_run(path: str) -> str:
    with opened(path) as (folder, _):
        check_whole(folder)
        manifest, is_finished = folder.read_manifest(), folder.results.exists()
        if stage := manifest.get("exported_stage"):
            in_onnx = f", as ONNX in {manifest['onnx']}" if "onnx" in manifest else ""
            kind = f"export of the {stage} stage{in_onnx}"
        elif is_finished:
            kind = "finished run"
        else:
            kind = f"unfinished run; done: {', '.join(manifest['stages']) or 'nothing'}"
        own = _hierarchy_facts if manifest["task"] == "hierarchy" else _classifier_facts
        facts = [
            ("format version", str(manifest["format_version"])),
            ("task", manifest["task"]),
            ("kind", kind),
            *own(folder, manifest),
            ("written with", ", ".join(map(" ".join, manifest["packages"].items()))),
        ]
        summary = [format_summary(folder.read_results())] if is_finished else []
    return "\n\n".join([format_facts(facts), *summary])


def _classifier_facts(folder: RunFolder, manifest: dict[str, Any]) -> Facts:
    facts = []
    if config := manifest.get("config"):
        facts += [
            ("method", f"{config['method']}, seed {config['seed']}"),
            ("source", config["source"]["path"]),
            ("target", config["target"]["path"]),
        ]
    if folder.model.exists():
        model_config = folder.read_model_config()
        kind = "pairs" if model_config.pairs else "single texts"
        facts += [
            ("backbone", f"{model_config.backbone}, {model_config.num_layers} layers"),
            ("input", f"{kind}, up to {model_config.most_tokens:,} tokens"),
            ("labels", ", ".join(map(repr, model_config.label_names))),
        ]
        if model_config.multi_label:
            facts.append(("answers", "any number of labels a text"))
        if model_config.domains:
            facts.append(("domains", ", ".join(map(repr, model_config.domains))))
    if folder.exit_rule.exists():
        rules = storage.read_json(folder.exit_rule).items()
        facts.append(("exit rule", ", ".join(f"{rule_name(x)} ({stage})" for stage, x in rules)))
    if folder.calibration.exists():
        facts.append(("calibration", calibration_verdict(storage.read_json(folder.calibration))))
    if promise := read_promise(folder):
        facts.append(("promise", promise_verdict(promise)))
    return facts


def _hierarchy_facts(folder: RunFolder, manifest: dict[str, Any]) -> Facts:
    config = manifest["config"]
    facts = [("corpus", config["corpus"]["path"]), ("backbone", config["model"]["name"])]
    if "tree" in manifest["stages"]:
        tree = folder.read_tree_config().tree
        leaves = ", ".join(tree.names[leaf] for leaf in tree.leaves)
        facts.append(("tree", f"{len(tree.parents)} nodes, with the leaves {leaves}"))
    return facts

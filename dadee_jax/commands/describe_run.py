"""`dadee info`: what a run or an export holds, without reading its weights."""

from dadee_jax import storage
from dadee_jax.analysis.summary import calibration_verdict, format_summary, rule_name
from dadee_jax.console import format_facts
from dadee_jax.experiments.folder import STAGES
from dadee_jax.experiments.loading import opened


def describe_run(path: str) -> str:
    with opened(path) as (folder, _):
        manifest = folder.read_manifest()
        facts = [("format version", str(manifest["format_version"])), ("task", manifest["task"])]
        if stage := manifest.get("exported_stage"):
            facts.append(("kind", f"export of the {stage} stage"))
        else:
            config = manifest["config"]
            missing = ", ".join(stage for stage in STAGES if stage not in manifest["stages"])
            facts += [
                (
                    "kind",
                    "finished run"
                    if folder.results.exists()
                    else f"unfinished run; to do: {missing or 'evaluate'}",
                ),
                ("method", f"{config['method']}, seed {config['seed']}"),
                ("source", config["source"]["path"]),
                ("target", config["target"]["path"]),
            ]
        if folder.model.exists():
            card = folder.read_card()
            facts += [
                (
                    "backbone",
                    f"{card.backbone}, {card.architecture.num_layers} layers",
                ),
                (
                    "input",
                    f"{'pairs' if card.pairs else 'single texts'}, up to {card.max_length} tokens",
                ),
                ("labels", ", ".join(map(repr, card.label_names))),
            ]
        if folder.exit_rule.exists():
            rules = storage.read_json(folder.exit_rule).items()
            named = ", ".join(f"{rule_name(rule)} ({stage})" for stage, rule in rules)
            facts.append(("exit rule", named))
        if folder.calibration.exists():
            facts.append(
                ("calibration", calibration_verdict(storage.read_json(folder.calibration)))
            )
        facts.append(("written with", ", ".join(map(" ".join, manifest["packages"].items()))))
        summary = (
            [format_summary(storage.read_json(folder.results))] if folder.results.exists() else []
        )
    return "\n\n".join([format_facts(facts), *summary])

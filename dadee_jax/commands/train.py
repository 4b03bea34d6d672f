"""What `dadee train` and `python -m dadee_jax.main` share: overrides, the run and its summary."""

import logging
import shlex
from collections.abc import Sequence

from ml_collections import ConfigDict

from dadee_jax import migrate
from dadee_jax.base.errors import InputError
from dadee_jax.config import override
from dadee_jax.reports.outlook import next_step
from dadee_jax.settings import is_hierarchy, validate, validate_hierarchy


def train(
    config: ConfigDict, workdir: str, restart_from: str | None, distributed: str | None
) -> None:
    (_sweep if "sweep" in config else _single_run)(config, workdir, restart_from, distributed)


def split_overrides(argv: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Each `--config.key=value` or `--config.key value`, and the other words."""
    words, overrides, rest = list(argv), [], []
    while words:
        if not (word := words.pop(0)).startswith("--config."):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix("--config.").partition("=")
        if not equals and (not words or words[0].startswith("--")):
            raise InputError(f"--config.{key} needs a value: --config.{key}=VALUE.")
        overrides.append((key, value if equals else words.pop(0)))
    return overrides, rest


def _single_run(
    config: ConfigDict, workdir: str, restart_from: str | None, distributed: str | None
) -> None:
    # A mistyped key is answered before JAX has loaded.
    (validate_hierarchy if is_hierarchy(config) else validate)(config)

    from dadee_jax.api import run
    from dadee_jax.engine.devices import is_leader
    from dadee_jax.reports.summary import format_summary
    from dadee_jax.training.cluster import joined_cluster

    with joined_cluster(distributed):
        if not is_leader():
            logging.getLogger("dadee_jax").setLevel(logging.ERROR)
        results = run(config, workdir, restart_from)
        if is_leader():
            results = migrate.results(results)  # An earlier release may have finished the run.
            print(f"\n{format_summary(results)}\n\nThe model and report.html are in {workdir}")
            is_classifier = results["task"] == "classification"
            if is_classifier and (results["source"] or not results["target"]["unadapted"]):
                target = shlex.quote(config["target"]["path"] or "TARGET")
                print(next_step(results, shlex.quote(workdir), target))


def _sweep(
    config: ConfigDict, workdir: str, restart_from: str | None, distributed: str | None
) -> None:
    from dadee_jax.api import run
    from dadee_jax.sweeps.outputs import format_sweep
    from dadee_jax.training.cluster import go_alone

    if distributed:
        override(config, "sweep.shard", "{}/{}".format(*go_alone(distributed)))
    summary = run(config, workdir, restart_from)
    print(f"\n{format_sweep(summary)}\n\nThe tables, figures and report.html are in {workdir}")
    if summary["failed"]:
        raise InputError(
            f"{len(summary['failed'])} cells failed. The same command tries them again."
        )

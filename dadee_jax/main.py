"""`python -m dadee_jax.main --config CONFIG`: flags only."""

import argparse
import logging
import sys
from collections.abc import Iterator, Sequence

from ml_collections import ConfigDict

from dadee_jax.base.console import Parser, run_command
from dadee_jax.base.errors import InputError
from dadee_jax.config import load_config, override, run_name
from dadee_jax.settings import is_hierarchy, validate, validate_hierarchy


def _parser() -> Parser:
    parser = Parser(
        prog="python -m dadee_jax.main",
        description="Trains on labelled source text, adapts to unlabelled target text and scores.",
        epilog="Any key can be overridden: --config.train.epochs=2. docs/reference.md lists them.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config", required=True, help="a file or a shipped name: demo, sentiment:books,dvd,cpu")
    add("--workdir", help="the run's folder (default: under runs/); running again resumes")
    add("--restart-from", metavar="STAGE", help="redo this stage and those after it")
    add("--distributed", metavar="HOW", help="several hosts: auto, or ADDRESS:PORT,COUNT,INDEX")
    return parser


def _split_overrides(argv: Sequence[str], rest: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each `--config.key=value` or `--config.key value`, and leaves the others in `rest`."""
    words = list(argv)
    while words:
        if not (word := words.pop(0)).startswith("--config."):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix("--config.").partition("=")
        if not equals and (not words or words[0].startswith("--")):
            raise InputError(f"--config.{key} needs a value: --config.{key}=VALUE.")
        yield key, value if equals else words.pop(0)


def _train(argv: Sequence[str]) -> None:
    rest: list[str] = []
    overrides = list(_split_overrides(argv, rest))
    flags = _parser().parse_args(rest)
    config = load_config(flags.config)
    for key, value in overrides:
        override(config, key, value)
    workdir = flags.workdir or f"runs/{run_name(flags.config)}"
    (_sweep if "sweep" in config else _single_run)(config, workdir, flags)


def _single_run(config: ConfigDict, workdir: str, flags: argparse.Namespace) -> None:
    # A mistyped key is answered before JAX has loaded.
    (validate_hierarchy if is_hierarchy(config) else validate)(config)

    from dadee_jax.api import run
    from dadee_jax.engine.devices import is_leader
    from dadee_jax.reports.summary import format_summary
    from dadee_jax.training.cluster import joined_cluster

    with joined_cluster(flags.distributed):
        if not is_leader():
            logging.getLogger("dadee_jax").setLevel(logging.ERROR)
        results = run(config, workdir, flags.restart_from)
        if is_leader():
            print(f"\n{format_summary(results)}\n\nThe model and report.html are in {workdir}")


def _sweep(config: ConfigDict, workdir: str, flags: argparse.Namespace) -> None:
    from dadee_jax.api import run
    from dadee_jax.sweeps.outputs import format_sweep
    from dadee_jax.training.cluster import go_alone

    if flags.distributed:
        override(config, "sweep.shard", "{}/{}".format(*go_alone(flags.distributed)))
    summary = run(config, workdir, flags.restart_from)
    print(f"\n{format_sweep(summary)}\n\nThe tables, figures and report.html are in {workdir}")
    if summary["failed"]:
        raise InputError(
            f"{len(summary['failed'])} cells failed. The same command tries them again."
        )


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _train(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())

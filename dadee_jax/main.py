"""`python -m dadee_jax.main --config CONFIG`: flags only."""

import sys
from collections.abc import Sequence

from dadee_jax.base.console import Parser, run_command
from dadee_jax.commands.train import split_overrides, train
from dadee_jax.config import default_workdir, load_config, override


def _parser() -> Parser:
    parser = Parser(
        prog="python -m dadee_jax.main",
        description="Trains on labelled source text, adapts to unlabelled target text and scores.",
        epilog="Any key can be overridden: --config.train.epochs=2. docs/reference.md lists them.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config", required=True, help="a file, RUN/config.json, or a name like demo")
    add("--workdir", help="the run's folder (default: under runs/); running again resumes")
    add("--restart-from", metavar="STAGE", help="redo this stage and those after it")
    add("--distributed", metavar="HOW", help="several hosts: auto, or ADDRESS:PORT,COUNT,INDEX")
    return parser


def _train(argv: Sequence[str]) -> None:
    overrides, rest = split_overrides(argv)
    flags = _parser().parse_args(rest)
    config = load_config(flags.config)
    for key, value in overrides:
        override(config, key, value)
    workdir = flags.workdir or default_workdir(flags.config)
    train(config, workdir, flags.restart_from, flags.distributed)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _train(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())

"""The `dadee` command: flags only. Each subcommand imports what it needs, so `inspect` is quick."""

import argparse
import contextlib
import dataclasses
import os
import runpy
import sys
import typing
from collections.abc import Sequence

from dadee_jax.base.console import Parser, run_command, tidy_on_sigterm
from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import Count, build, checked
from dadee_jax.base.tables import format_facts
from dadee_jax.commands.inputs import InputFile
from dadee_jax.commands.train import split_overrides, train
from dadee_jax.config import load_config, override
from dadee_jax.data.columns import Request
from dadee_jax.data.reader import open_dataset
from dadee_jax.data.writing import json_line
from dadee_jax.evaluation.cutoffs import Measure
from dadee_jax.reports.evaluation import format_evaluation
from dadee_jax.settings import DEFAULT_DATA_DIR, ExitSettings, Format, Reading

_RUN = "a run's folder, an export, or a zip of either"
_TUNING_STEPS = 200
_TRAIN_KEYS = {
    "source": "source.path",
    "target": "target.path",
    "model": "model.name",
    "method": "method",
    "tune": "model.tuning_steps",
    "test": "target.test_path",
    "labels": "target.labelled_path",
    "class_shares": "target.class_shares",
    "none_label": "target.none_label",
    "descriptions": "teacher.descriptions",
    "weak_labels": "teacher.weak_labels",
    "voter_columns": "teacher.voter_columns",
    "abstain": "teacher.abstain",
    "text_column": "source.text_column",
    "text_pair_column": "source.text_pair_column",
    "label_column": "source.label_column",
    "label_separator": "source.label_separator",
    "delimiter": "source.delimiter",
    "encoding": "source.encoding",
}
_LIMITS = {
    "max_concurrent_requests": (512, "texts that may wait or run"),
    "max_client_batch_size": (32, "texts in one request"),
    "payload_limit": (2_000_000, "bytes in one request"),
}


def _train(flags: argparse.Namespace) -> None:
    config = load_config("auto")
    given = [(key, getattr(flags, flag)) for flag, key in _TRAIN_KEYS.items()]
    if flags.target is None and (flags.descriptions or flags.weak_labels):  # There is no source.
        given = [(key.replace("source.", "target."), value) for key, value in given]
    given += [(f"{side}.domain_column", flags.domain_column) for side in ("source", "target")]
    for key, value in (*given, *flags.overrides):
        if value is not None:
            override(config, key, value)
    train(config, flags.output, flags.restart_from, None)


def _inspect(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.inspect_file import describe_file, print_rows

    dataset = open_dataset(flags.file, Request(_reading(flags)), flags.data_dir)
    if flags.rows:
        print_rows(dataset)
    else:
        print(format_facts(describe_file(dataset)))


def _predict(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.predict_file import Job, predict_file

    output = None if flags.output == "-" else flags.output
    options = flags.stage, flags.threshold, flags.probabilities, flags.min_confidence
    predict_file(
        Job(flags.run, _input(flags), output, flags.output_format, *options, flags.explain)
    )


def _evaluate(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.evaluate_run import evaluate_run

    options = flags.threshold, flags.report, flags.against
    scores = evaluate_run(flags.run, flags.stage, _input(flags), *options)
    print(json_line(scores) if flags.json else format_evaluation(scores))


def _suggest(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.suggest_texts import suggest_texts

    if flags.strategy == "mislabelled":
        from dadee_jax.commands.suggest_rechecks import suggest_rechecks

        print(suggest_rechecks(flags.run, _input(flags), flags.count, flags.output))
        return
    how = flags.count, flags.strategy, flags.find
    print(suggest_texts(flags.run, _input(flags), *how, flags.output))


def _calibrate(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.calibrate_run import calibrate_run
    from dadee_jax.commands.promise_run import Aim, promise_run

    if promised := flags.recall or flags.precision or flags.accuracy:
        if flags.per_layer:
            raise InputError("--per-layer is for --tolerance or --speedup.")
        if flags.rule:
            raise InputError("--rule is for --tolerance or --speedup.")
        if len(promised) > 1:
            raise InputError("A model keeps one promise.")
        measure: Measure = "recall" if flags.recall else "precision"
        aim = Aim("accuracy", None, promised[0]) if flags.accuracy else Aim(measure, *promised[0])
        print(promise_run(flags.run, flags.stage, _input(flags), aim, flags.output))
        return
    given = {key: getattr(flags, key) for key in ("tolerance", "speedup", "per_layer", "rule")}
    exit_settings = build(ExitSettings, given, "--")
    print(calibrate_run(flags.run, flags.stage, _input(flags), exit_settings, flags.output))


def _compare_exits(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.compare_exits import compare_exits
    from dadee_jax.reports.exit_curves import curve_table

    how = flags.rules, checked(Count, flags.count, "--count"), flags.output
    points = compare_exits(flags.run, flags.stage, _input(flags), *how)
    print(json_line([point._asdict() for point in points]) if flags.json else curve_table(points))


def _register_rules(path: str) -> None:
    if not os.path.isfile(path):
        raise InputError(f"--rules-from needs a Python file, and {path} is none.")
    runpy.run_path(path)


def _add_domain(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.add_domain import add_domain

    print(add_domain(flags.run, _input(flags), flags.name, flags.output))


def _perplexity(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.score_file import score_file

    print(score_file(flags.run, _input(flags), flags.route, flags.paths, flags.json))


def _export(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.export_run import export

    if flags.dtype and flags.format != "onnx":
        raise InputError("--dtype is for --format onnx.")
    export(flags.run, flags.dir, flags.stage, flags.dtype or {"onnx": "int8"}.get(flags.format))
    print(f"Exported to {flags.dir}")


def _serve(flags: argparse.Namespace) -> None:
    from dadee_jax.serving.server import Limits, serve

    limits = build(Limits, {key: getattr(flags, key) for key in _LIMITS}, "--")
    stated = os.environ.get("DADEE_API_KEY", os.environ.get("API_KEY"))
    key = stated if flags.api_key is None else flags.api_key
    serve(flags.run, flags.stage, flags.threshold, (flags.host, flags.port), key, limits)


def _info(flags: argparse.Namespace) -> None:
    from dadee_jax.commands.describe_run import describe_run

    print(describe_run(flags.run))


def _reading(flags: argparse.Namespace) -> Reading:
    return Reading(**{f.name: getattr(flags, f.name, None) for f in dataclasses.fields(Reading)})


def _input(flags: argparse.Namespace) -> InputFile:
    return InputFile(flags.file, _reading(flags), flags.data_dir, getattr(flags, "domain", None))


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def _threshold(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, not {text}")
    return value


def _level(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (value := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) < 1:
            return value
    raise argparse.ArgumentTypeError(f"must be like 0.9, above 0 and below 1, not {text}")


def _class_and_level(text: str) -> tuple[str, float]:
    name, _, level = text.rpartition("=")
    with contextlib.suppress(argparse.ArgumentTypeError):
        if name:
            return name, _level(level)
    raise argparse.ArgumentTypeError(f"must be like urgent=0.9, above 0 and below 1, not {text}")


def _add_reading_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading (each is worked out if not given)").add_argument
    add("--text-column", metavar="NAME")
    add("--text-pair-column", metavar="NAME")
    add("--format", choices=typing.get_args(Format))
    add("--encoding", help="for example cp1251")
    add("--delimiter", help="between columns, or between a text and its label")
    add("--sheet", help="of a workbook")
    add("--data-dir", default=DEFAULT_DATA_DIR, help="holds the named data sets")


def _parser() -> Parser:
    parser = Parser(prog="dadee", description="Text classifiers that adapt to a new domain.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: object, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(action=action)
        return subparser

    training = command("train", _train, "learn from labelled texts, and adapt to unlabelled ones")
    training.epilog = "--config.KEY=VALUE sets any other key. docs/reference.md lists them."
    add = training.add_argument
    add("source", help="labelled texts; --descriptions or --weak-labels can take their place")
    add("target", nargs="?", help="unlabelled texts like those that you will classify")
    add(
        "-o", "--output", "--workdir", required=True, help="the run's folder; running again resumes"
    )
    add("--model", help="a hub name or a folder (default: one that reads the texts' languages)")
    add("--method", help="default: probe")
    add(
        "--tune",
        action="store_const",
        const=_TUNING_STEPS,
        help="first train the encoder on the source: slower, and better with many close classes",
    )
    add("--test", metavar="FILE", help="labelled target texts, for the final score alone")
    add("--labels", metavar="FILE", help="labelled target texts to learn from")
    add("--class-shares", metavar="A=0.3,B=0.7", help="what you know of the target's classes")
    add("--none-label", metavar="NAME", help="also answer NAME, for texts of none of the classes")
    add("--descriptions", metavar="FILE", help="a sentence for each class: label, description")
    add(
        "--weak-labels",
        metavar="FILE",
        action="append",
        help="target texts with answers that may be wrong or blank; may be repeated",
    )
    add(
        "--voter-columns",
        metavar="A,B",
        type=_names,
        help="the columns of the weak labels to learn from (default: worked out)",
    )
    add(
        "--abstain",
        metavar="A,B",
        type=_names,
        help="the weak labels that mean no answer, such as none or -1; '' makes those classes",
    )
    for role in ("text", "text-pair", "label"):
        add(f"--{role}-column", metavar="NAME", help="of the source (default: worked out)")
    for flag in ("--delimiter", "--encoding"):
        add(flag, help="of the source (default: worked out)")
    add("--domain-column", metavar="NAME", help="train one model for the domains that it names")
    add("--restart-from", metavar="STAGE", help="redo this stage and those after it")

    inspect = command("inspect", _inspect, "show what was understood of a file")
    inspect.add_argument("file")
    inspect.add_argument("--rows", action="store_true", help="print each row as a line of JSON")
    inspect.add_argument("--label-column", metavar="NAME")

    predict = command("predict", _predict, "classify every row of a file")
    predict.add_argument("run", help=_RUN)
    predict.add_argument("file", nargs="?", default="-", help="default: standard input")
    predict.add_argument("-o", "--output", help="a .csv or .jsonl file (default: standard output)")
    predict.add_argument("--output-format", choices=("csv", "jsonl"))
    predict.add_argument("--probabilities", action="store_true", help="add a column for each class")
    predict.add_argument(
        "--explain",
        action="store_true",
        help="add the words that weighed most, and the nearest labelled text; far slower",
    )
    predict.add_argument(
        "--min-confidence", type=_threshold, default=0, help="below it, leave the label empty"
    )

    evaluate = command("evaluate", _evaluate, "score a model on a labelled file")
    evaluate.add_argument("run", help=_RUN)
    evaluate.add_argument("file")
    evaluate.add_argument("--label-column", metavar="NAME")
    evaluate.add_argument("--against", metavar="OLD_RUN", help="compare with it, text by text")
    evaluate.add_argument("--json", action="store_true")
    evaluate.add_argument("--report", metavar="FILE.html", help="also write a page with curves")

    suggest = command("suggest", _suggest, "choose texts to label, for train's --labels")
    suggest.add_argument("run", help=_RUN)
    suggest.add_argument("file", help="unlabelled target texts, or labelled ones to check")
    suggest.add_argument("-n", "--count", type=int, default=50, help="how many (default: 50)")
    suggest.add_argument("-o", "--output", required=True, help="a new .csv file")
    choice = suggest.add_mutually_exclusive_group().add_argument
    choice("--find", metavar="CLASS", help="the texts that are likeliest to be of this class")
    choice(
        "--strategy",
        choices=("random", "unsure", "mislabelled"),
        default="unsure",
        help="unsure (default) teaches more, and only random gives a fair score or promise; "
        "mislabelled finds the labels of a labelled file that are likeliest to be wrong",
    )
    suggest.add_argument("--label-column", metavar="NAME", help="for --strategy mislabelled")

    calibrate = command(
        "calibrate",
        _calibrate,
        "set a new threshold, or promise a recall, a precision or an accuracy",
    )
    calibrate.add_argument("run", help=_RUN)
    calibrate.add_argument("file", help="texts like those to come, which no training has seen")
    calibrate.add_argument("-o", "--output", required=True, help="a new folder for the model")
    aim = calibrate.add_mutually_exclusive_group(required=True).add_argument
    aim("--tolerance", type=float, help="the share of answers that early exit may change")
    aim("--speedup", type=float, help="how many times fewer layers must run")
    for measure in ("recall", "precision"):
        promises = f"promise this {measure} for a class, from a random labelled sample"
        aim(
            f"--{measure}", type=_class_and_level, action="append", metavar="CLASS=X", help=promises
        )
    aim(
        "--accuracy",
        type=_level,
        action="append",
        metavar="X",
        help="answer only where the model is this often right, from a random labelled sample",
    )
    calibrate.add_argument("--label-column", metavar="NAME")
    calibrate.add_argument("--per-layer", action="store_true", help="a threshold for each exit")
    calibrate.add_argument("--rule", metavar="NAME", help="an exit rule (default: the model's)")

    compare = command(
        "compare-exits", _compare_exits, "draw accuracy against layers and time, for exit rules"
    )
    add = compare.add_argument
    add("run", help=_RUN)
    add("file", help="labelled texts")
    add("-o", "--output", required=True, help="the figure: a .png, .svg or .pdf file")
    add("--rules", metavar="A,B", type=_names, help="default: all that are registered")
    add("-n", "--count", type=int, default=1000, help="the most texts to use (default: 1000)")
    add("--label-column", metavar="NAME")
    add("--json", action="store_true")

    growing = command("add-domain", _add_domain, "attach a new domain, from its unlabelled text")
    growing.add_argument("run", help="a run with domains, or its export")
    growing.add_argument("file", help="the new domain's texts")
    growing.add_argument("--name", required=True, help="of the new domain")
    growing.add_argument("-o", "--output", required=True, help="a new folder for the model")
    for names_domains in (predict, evaluate, suggest, calibrate, compare):
        add = names_domains.add_argument_group("for a model with domains").add_argument
        add("--domain", metavar="NAME", help="of every text (default: route each)")
        add("--domain-column", metavar="NAME", help="default: the run's, if the file has it")

    perplexity = command("perplexity", _perplexity, "route a file through a hierarchy and score it")
    perplexity.add_argument("run", help="a hierarchy run's folder, or a zip of it")
    perplexity.add_argument("file", help="the texts of one domain")
    perplexity.add_argument("--paths", type=int, help="how many to use, by votes (default: 2)")
    perplexity.add_argument(
        "--route", choices=("votes", "loss"), default="votes", help="loss is slower, and better"
    )
    perplexity.add_argument("--json", action="store_true")

    export = command("export", _export, "write a folder to share or deploy")
    export.add_argument("run", help=_RUN)
    export.add_argument("dir")
    export.add_argument(
        "--format", choices=("transformers", "onnx"), help="onnx is fastest on a CPU, without JAX"
    )
    export.add_argument("--dtype", choices=("int8", "float32"), help="for onnx (default: int8)")

    serve = command("serve", _serve, "answer over HTTP, as text-embeddings-inference does")
    serve.add_argument("run", help=_RUN)
    serve.add_argument("--host", "--hostname", default="127.0.0.1", help="default: 127.0.0.1")
    serve.add_argument(
        "--port",
        type=int,
        default=os.environ.get("PORT", 3000),
        help="0 is any (default: PORT, or 3000)",
    )
    serve.add_argument("--api-key", help="default: DADEE_API_KEY or API_KEY, or none")
    for key, (default, meaning) in _LIMITS.items():
        flag = f"--{key.replace('_', '-')}"
        serve.add_argument(flag, type=int, default=default, help=f"{meaning} (default: {default})")
    for exits_early in (predict, evaluate, serve):
        exits_early.add_argument(
            "--threshold", type=_threshold, help="1 is full depth (default: the run's)"
        )

    for reads_labels in (training, inspect, evaluate, suggest, calibrate, compare):
        reads_labels.add_argument(
            "--label-separator", metavar="MARK", help="between several labels of one text, as in ;"
        )

    command("info", _info, "describe a run or an export").add_argument("run", help=_RUN)
    for reads_files in (
        inspect,
        predict,
        evaluate,
        suggest,
        calibrate,
        compare,
        growing,
        perplexity,
    ):
        _add_reading_flags(reads_files)
    for loads_model in (model_commands := (predict, evaluate, calibrate, compare, export, serve)):
        loads_model.add_argument("--stage", choices=("source", "adapt"), help="default: adapt")
    for follows_rule in (*model_commands, training, suggest, growing):
        follows_rule.add_argument(
            "--rules-from",
            metavar="FILE.py",
            help="first run this file, which registers exit rules",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    def dispatch() -> None:
        words = list(sys.argv[1:] if argv is None else argv)
        overrides, words = split_overrides(words) if words[:1] == ["train"] else ([], words)
        flags = _parser().parse_args(words, argparse.Namespace(overrides=overrides))
        if rules_file := getattr(flags, "rules_from", None):
            _register_rules(rules_file)
        # These two have their own ways of ending.
        with contextlib.nullcontext() if flags.action in (_train, _serve) else tidy_on_sigterm():
            flags.action(flags)

    return run_command(dispatch)


if __name__ == "__main__":
    sys.exit(main())

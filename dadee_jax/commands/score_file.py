"""Implements `dadee perplexity`, which routes a file as one domain and scores it."""

import json
from statistics import fmean

from dadee_jax.base.errors import InputError
from dadee_jax.base.tables import format_facts
from dadee_jax.commands.inputs import InputFile, all_rows
from dadee_jax.data.columns import Request
from dadee_jax.data.reader import open_dataset
from dadee_jax.hierarchy.language_model import read_language_model
from dadee_jax.run_folder.opening import opened


def score_file(run: str, file: InputFile, by: str, paths: int | None, as_json: bool) -> str:
    if paths is not None and by == "loss":
        raise InputError("--route loss weighs every path, so leave out --paths.")
    if paths is not None and paths < 1:
        raise InputError(f"--paths must be at least 1, not {paths}.")
    dataset = open_dataset(file.path, Request(file.reading, labels="ignored"), file.data_dir)
    all_rows(dataset)
    with opened(run) as (folder, _):
        model = read_language_model(folder)
    texts = [example.text for example in dataset.examples(need_labels=False)]
    if by == "loss":
        weights = model.route_by_loss(texts)
        route, more = [*map(list, weights)], {"weights": [*weights.values()]}
        names = [f"{' + '.join(path)} (mean weight {fmean(x):.2f})" for path, x in weights.items()]
        adapted = model.perplexity(texts, weights)
    else:
        route, more = model.route(texts, paths or 2), {}
        names = [" + ".join(path) for path in route]
        adapted = model.perplexity(texts, route)
    plain = model.perplexity(texts, 0)
    if as_json:
        return json.dumps({"paths": route, "perplexity": adapted, "base_perplexity": plain, **more})
    facts = [(f"path {number}", name) for number, name in enumerate(names, 1)]
    facts += [("perplexity", f"{adapted:.2f}"), ("plain model's", f"{plain:.2f}")]
    return format_facts(facts)

"""`dadee perplexity`: routes a file as one domain, and scores it."""

import json

from dadee_jax.base.errors import InputError
from dadee_jax.base.tables import format_facts
from dadee_jax.commands.inputs import InputFile, all_rows
from dadee_jax.data.columns import Request
from dadee_jax.data.reader import open_dataset
from dadee_jax.engine.loading import read_language_model
from dadee_jax.run_folder.opening import opened


def score_file(run: str, file: InputFile, paths: int, as_json: bool) -> str:
    if paths < 1:
        raise InputError(f"--paths must be at least 1, not {paths}.")
    dataset = open_dataset(file.path, Request(file.reading, labels="ignored"), file.data_dir)
    all_rows(dataset)
    with opened(run) as (folder, _):
        model = read_language_model(folder)
    texts = [example.text for example in dataset.examples(need_labels=False)]
    route = model.route(texts, paths)
    adapted, plain = model.perplexity(texts, route), model.perplexity(texts, 0)
    if as_json:
        return json.dumps({"paths": route, "perplexity": adapted, "base_perplexity": plain})
    facts = [(f"path {number}", " + ".join(names)) for number, names in enumerate(route, 1)]
    facts += [("perplexity", f"{adapted:.2f}"), ("plain model's", f"{plain:.2f}")]
    return format_facts(facts)

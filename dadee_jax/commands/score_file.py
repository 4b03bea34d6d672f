"""`dadee perplexity`: routes a file as one domain, and scores it."""

import json
import logging

from dadee_jax.console import format_facts
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import take_inventory
from dadee_jax.data.reader import open_dataset
from dadee_jax.errors import InputError
from dadee_jax.experiments.hierarchy_folder import read_language_model
from dadee_jax.experiments.loading import opened
from dadee_jax.settings import Reading

_log = logging.getLogger(__name__)


def score_file(run: str, file: tuple[str, Reading, str], paths: int, as_json: bool) -> str:
    """`file` is a path, how to read it, and the data_dir."""
    path, reading, data_dir = file
    if paths < 1:
        raise InputError(f"--paths must be at least 1, not {paths}.")
    dataset = open_dataset(path, Request(reading, labels="ignored"), data_dir)
    for line in take_inventory(dataset, need_labels=False).skipped.lines():
        _log.warning("%s: %s.", path, line)
    with opened(run) as (folder, _):
        model = read_language_model(folder)
    texts = [example.text for example in dataset.examples(need_labels=False)]
    route = model.route(texts, paths)
    adapted, plain = model.perplexity(texts, route), model.perplexity(texts, 0)
    if as_json:
        return json.dumps({"paths": route, "perplexity": adapted, "base_perplexity": plain})
    facts = [(f"path {number}", " + ".join(names)) for number, names in enumerate(route, 1)]
    return format_facts(
        [*facts, ("perplexity", f"{adapted:.2f}"), ("plain model's", f"{plain:.2f}")]
    )

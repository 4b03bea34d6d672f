"""Labelled target texts that a finished run has not trained on."""

from benchmarks.harness import shuffled, shuffled_examples
from dadee_jax import storage
from dadee_jax.data.corpus import read_corpus
from dadee_jax.experiments.folder import RunFolder
from dadee_jax.settings import validate

POOL_HELP = "labelled target texts that the run has not trained on, or held_out for its own"


def pool_examples(run: str, pool: str, data_dir: str) -> tuple[list[str], list[str]]:
    if pool != "held_out":
        return shuffled_examples(pool, data_dir)
    config = storage.read_json(RunFolder(run).config) | {"data_dir": data_dir}
    held_out = read_corpus(validate(config)).target_test
    return shuffled(held_out.inventory.select(held_out.rows))

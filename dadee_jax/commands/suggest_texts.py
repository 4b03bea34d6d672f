"""`dadee suggest`: texts to label, as a file that comes back through `--labels`."""

import logging
import os

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base.errors import InputError
from dadee_jax.commands.inputs import InputFile, all_rows
from dadee_jax.data import splits
from dadee_jax.data.labels import class_index
from dadee_jax.data.parts import Part, listed
from dadee_jax.data.sheets import CHOSEN, FAIRLY, UNEVENLY
from dadee_jax.data.writing import EXCEL_MARK, output_file, write_csv
from dadee_jax.evaluation.sampling import unsure_and_varied
from dadee_jax.exits.model import Model
from dadee_jax.run_folder.opening import opened

_log = logging.getLogger(__name__)
_POOL, _POOL_A_FIND = 4000, 40  # The model looks at so many texts, or so many for each to find.


def suggest_texts(
    run: str, file: InputFile, count: int, strategy: str, find: str | None, output: str
) -> str:
    """Returns what to tell the user. A class to `find` takes the place of the strategy."""
    if count < 1:
        raise InputError(f"-n must be at least 1, not {count}.")
    if os.path.isfile(output):
        raise InputError(f"{output} exists, and may hold your labels. Choose another name.")
    if not output.lower().endswith(".csv"):
        raise InputError(f"The suggestions are CSV, so name the output .csv, not {output}.")
    with output_file(output) as sheet, opened(run) as (folder, inside):
        found, config = all_rows(file.open(folder)).inventory, folder.read_model_config()
        sought = None if find is None else class_index(find, config.label_names, "--find")
        pool = Part(found, np.sort(np.unique(found.hashes, return_index=True)[1]))
        if (labelled := folder.read_hashes(folder.labelled_texts)) is not None:
            pool = pool.without(labelled)
        if len(pool.rows) == 0:
            raise InputError(f"The run already has a label for every text of {found.name}.")
        if is_fair := strategy == "random" and find is None:
            rows = _at_random(pool, count, folder.read_hashes(folder.seen_texts))
        else:
            rows = _by_answers(pool, count, read_classifier(folder, inside, None), sought)
        # No hint of the model's answer, which a tired reader would copy. Files are often sorted
        # by class, so the rows are shuffled, and any first few are a fair sample.
        blank = {"label": "", CHOSEN: FAIRLY if is_fair else UNEVENLY}
        chosen = [example._asdict() | blank for example in Part(found, rows).examples()]
        columns = ["text", "label", *(["text_pair"] if found.dataset.columns.text_pair else [])]
        if config.domain_column:
            columns.append(config.domain_column)
            for row, index in zip(chosen, found.domains[rows], strict=True):
                row[config.domain_column] = [*found.domain_names, ""][index]
        sheet.write(EXCEL_MARK)
        write_csv(
            sheet,
            [*columns, CHOSEN],
            (chosen[i] for i in np.random.default_rng(0).permutation(len(rows))),
        )
    use = f", or a new class. Then train again, with --labels {output}."
    if is_fair:
        use = ". They are a fair sample, for dadee evaluate or dadee calibrate."
    names = listed(config.label_names)
    return f"Wrote {len(rows):,} texts to {output}. Fill in its label column with {names}{use}"


def _at_random(pool: Part, count: int, seen: np.ndarray | None) -> np.ndarray:
    """Texts that the model never trained on come first, since only they can set a promise."""
    hashes, new = pool.inventory.hashes, pool.rows if seen is None else pool.without(seen).rows
    if len(new) >= min(count, len(pool.rows)):
        return splits.sample(new, hashes, count, 0)
    others = splits.sample(np.setdiff1d(pool.rows, new), hashes, count - len(new), 0)
    _log.warning(
        "The model trained on %s of these texts, since the file has only %s others. They flatter "
        "a score, and a promise leaves them out.",
        *(f"{len(others):,}", f"{len(new):,}"),
    )
    return np.union1d(new, others)


def _by_answers(pool: Part, count: int, model: Model, sought: int | None) -> np.ndarray:
    """The likeliest texts of the class that is sought, or else varied and uncertain ones."""
    limit = max(_POOL, count if sought is None else _POOL_A_FIND * count)
    rows = splits.sample(pool.rows, pool.inventory.hashes, limit, 0)
    outputs = model.outputs(model.tokenize(pool._replace(rows=rows)), len(rows) * (sought is None))
    probabilities = outputs.probabilities[:, -1]
    if sought is None:
        return np.sort(rows[unsure_and_varied(probabilities, outputs.features[:, -1], count)])
    return np.sort(rows[np.argsort(-probabilities[:, sought], kind="stable")[:count]])

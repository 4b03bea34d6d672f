"""`dadee suggest`: texts to label, as a file that comes back through `--labels`."""

import os

import numpy as np

from dadee_jax.api import read_classifier
from dadee_jax.base.errors import InputError
from dadee_jax.commands.inputs import InputFile, all_rows
from dadee_jax.data import splits
from dadee_jax.data.parts import Part, listed
from dadee_jax.data.writing import EXCEL_MARK, output_file, write_csv
from dadee_jax.evaluation.sampling import unsure_and_varied
from dadee_jax.run_folder.opening import opened

_POOL = 4000  # Texts that the model looks at.


def suggest_texts(run: str, file: InputFile, count: int, strategy: str, output: str) -> str:
    """Returns what to tell the user."""
    if count < 1:
        raise InputError(f"-n must be at least 1, not {count}.")
    if os.path.isfile(output):
        raise InputError(f"{output} exists, and may hold your labels. Choose another name.")
    if not output.lower().endswith(".csv"):
        raise InputError(f"The suggestions are CSV, so name the output .csv, not {output}.")
    with output_file(output) as sheet, opened(run) as (folder, inside):
        found, config = all_rows(file.open(folder)).inventory, folder.read_model_config()
        pool = Part(found, np.sort(np.unique(found.hashes, return_index=True)[1]))
        if (labelled := folder.read_hashes(folder.labelled_texts)) is not None:
            pool = pool.without(labelled)
        if len(pool.rows) == 0:
            raise InputError(f"The run already has a label for every text of {found.name}.")
        rows = splits.sample(
            pool.rows, found.hashes, count if strategy == "random" else max(_POOL, count), 0
        )
        if strategy == "unsure":
            model = read_classifier(folder, inside, None)
            outputs = model.outputs(model.tokenize(Part(found, rows)), len(rows))
            picks = unsure_and_varied(outputs.probabilities[:, -1], outputs.features[:, -1], count)
            rows = np.sort(rows[picks])
        # No hint of the model's answer, which a tired reader would copy. Files are often sorted
        # by class, so the rows are shuffled, and any first few are a fair sample.
        chosen = [example._asdict() | {"label": ""} for example in Part(found, rows).examples()]
        columns = ["text", "label", *(["text_pair"] if found.dataset.columns.text_pair else [])]
        if config.domain_column:
            columns.append(config.domain_column)
            for row, index in zip(chosen, found.domains[rows], strict=True):
                row[config.domain_column] = [*found.domain_names, ""][index]
        sheet.write(EXCEL_MARK)
        write_csv(
            sheet, columns, (chosen[i] for i in np.random.default_rng(0).permutation(len(rows)))
        )
    return (
        f"Wrote {len(rows):,} texts to {output}. Fill in its label column with "
        f"{listed(config.label_names)}, or a new class. Then train again, with --labels {output}."
    )

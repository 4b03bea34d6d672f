"""Reads prepared TensorFlow Datasets without TensorFlow."""

import contextlib
import importlib
import importlib.util
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dadee_jax.base.errors import InputError
from dadee_jax.data.formats.table import Row, Table, cell_text, class_name

_HELD_OUT = ("validation", "validation_matched", "test")  # GLUE's test splits have no labels.


def tfds_table(spec: str, data_dir: Path, purpose: str) -> Table:
    """`spec` is `NAME[/CONFIG][:VERSION][@SPLIT]`."""
    name, _, split = spec.partition("@")
    if not re.fullmatch(r"\w+(/[\w.-]+)?(:[\d.]+)?", name):
        raise InputError(
            f"Write a TFDS data set as tfds:NAME[/CONFIG][:VERSION][@SPLIT], not {spec!r}."
        )
    folder = find_prepared(name, data_dir) or _prepare(name, data_dir / "tfds")
    return prepared_table(folder, split, purpose)


def find_prepared(name: str, data_dir: Path) -> Path | None:
    """Finds the newest prepared version, in our own folder or else where TFDS keeps its own."""
    base, _, version = name.partition(":")
    for root in (data_dir / "tfds", Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))):
        patterns = (f"{config}{version or '*'}/dataset_info.json" for config in ("", "*/"))
        infos = (info for x in patterns for info in (root.expanduser() / base).glob(x))
        found = [info.parent for info in infos if re.fullmatch(r"\d+(\.\d+)*", info.parent.name)]
        if len(configs := sorted({folder.parent.name for folder in found})) > 1:
            raise InputError(f"Say which of tfds:{base}/{{{','.join(configs)}}} you mean.")
        if found:
            return max(found, key=lambda folder: [*map(int, folder.name.split("."))])
    return None


def prepared_table(folder: Path, split: str, purpose: str) -> Table:
    tfds = offline_tfds()
    with _explained(f"Cannot read the TFDS data set in {folder}"):
        info = tfds.builder_from_directory(folder).info
    held_out = [name for name in _HELD_OUT if name in info.splits and purpose == "held out"]
    split = split or next(iter(held_out), purpose)
    if split not in info.splits:
        raise InputError(
            f"{folder} has no split {split!r}. Add @ and one of: {', '.join(info.splits)}."
        )
    if not isinstance(info.features, tfds.features.FeaturesDict):
        raise InputError(f"The TFDS data set in {folder} has no named features.")
    features = {name: feature for name, feature in info.features.items() if feature.shape == ()}
    classes = {k: f.names for k, f in features.items() if isinstance(f, tfds.features.ClassLabel)}

    def cell(name: str, value: Any) -> str:
        plain = value.item() if hasattr(value, "item") else value
        return cell_text(class_name(classes[name], plain) if name in classes else plain)

    def rows() -> Iterator[Row]:
        with _explained(f"Cannot read the TFDS data set in {folder}"):
            number = 0
            for number, record in enumerate(_records(info.splits[split].filepaths), 1):
                example = info.features.deserialize_example_np(record)
                yield Row(number, {name: cell(name, example[name]) for name in features})
            if number != (stated := info.splits[split].num_examples):
                raise ValueError(f"it states {stated:,} examples and holds {number:,}")

    return Table(f"{folder}@{split}", "tfds", list(features), rows, class_columns=list(classes))


def offline_tfds() -> Any:
    """Imports TFDS, and keeps it from looking anything up in Google's buckets."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def _records(paths: list[Any]) -> Iterator[bytes]:
    for path in map(Path, paths):
        if ".array_record" in path.name:
            from array_record.python.array_record_module import ArrayRecordReader

            with contextlib.closing(ArrayRecordReader(str(path))) as reader:
                yield from (reader.read() for _ in range(reader.num_records()))
        elif ".tfrecord" in path.name:
            yield from _tfrecords(path)
        else:
            raise ValueError("only the array_record and tfrecord formats are read")


def _tfrecords(path: Path) -> Iterator[bytes]:
    """Reads TFDS's default format, in which a record is length, checksum, data, checksum."""
    with path.open("rb") as file:
        while header := file.read(12):
            (length,) = struct.unpack("<Q4x", header)
            yield file.read(length)
            file.read(4)


def _prepare(name: str, root: Path) -> Path:
    tfds = offline_tfds()
    for module in ("glue", "multi_nli"):  # These two register only once imported.
        importlib.import_module(f"tensorflow_datasets.text.{module}")
    try:
        builder_class = tfds.builder_cls(re.split("[/:]", name)[0])
    except ValueError as error:
        raise InputError(
            f"tfds:{name} is not prepared in {root}, and TFDS does not know it."
        ) from error
    is_built_in = builder_class.__module__.startswith("tensorflow_datasets")
    if re.match(r"c4\b", name):
        raise InputError(
            f"tfds:{name} is not prepared in {root} or TFDS_DATA_DIR, and preparing it takes "
            "Apache Beam and a cluster. Download shards of huggingface.co/datasets/allenai/c4 "
            "instead, and set corpus.path to their folder."
        )
    if is_built_in and importlib.util.find_spec("tensorflow") is None:
        raise InputError(
            f"tfds:{name} is not prepared in {root} or TFDS_DATA_DIR. Preparing it needs "
            "TensorFlow, which the extra `prepare` installs: pip install '.[prepare]'."
        )
    with _explained(f"Cannot prepare tfds:{name}"):
        builder = tfds.builder(name, data_dir=root, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return Path(builder.data_dir)


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TFDS, protobuf and array_record share no error type.
        raise InputError(f"{what}: {str(error).strip().partition(chr(10))[0]}") from error

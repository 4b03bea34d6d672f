"""Reads a corpus of many domains: a folder with a file for each, or web pages grouped by site."""

import array
import collections
import dataclasses
import hashlib
import itertools
import logging
import re
import urllib.parse
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from dadee_jax.base.errors import InputError
from dadee_jax.data.columns import Request
from dadee_jax.data.dataset import Dataset, Skipped
from dadee_jax.data.examples import Example
from dadee_jax.data.formats.folders import visible_entries
from dadee_jax.data.formats.table import cell_text, is_blank
from dadee_jax.data.names import name_key
from dadee_jax.data.reader import open_dataset
from dadee_jax.data.splits import text_hash
from dadee_jax.settings import CorpusSettings, Reading

_log = logging.getLogger(__name__)
# Only these extensions are removed, because a site's name has dots of its own.
_EXTENSIONS = re.compile(
    r"(\.(gz|txt|text|md|csv|tsv|tab|jsonl?|ndjson|parquet|pq|xls[xm]|review))+$", re.IGNORECASE
)
_SHARD = re.compile(r"\d+-of-\d+")


@dataclasses.dataclass(frozen=True)
class Sites:
    """Knows where the documents are, and holds none."""

    settings: CorpusSettings
    data_dir: str
    files: list[str]
    by_site: bool
    folders: dict[str, tuple[str, ...]]  # These lead to each domain's file, unless `by_site`.

    def documents(
        self, wanted: Collection[str] | None, warn: bool = False
    ) -> Iterator[tuple[str, str]]:
        """Yields each document's domain and text, in the order of the files."""
        corpus = self.settings
        reading = Reading(corpus.text_column, "", "", corpus.format, corpus.encoding)
        for file in self.files:
            name = None if self.by_site else domain_name(file)
            is_unwanted = wanted is not None and name not in wanted
            if not self.by_site and (is_unwanted or Path(file).stat().st_size == 0):
                continue
            skipped = Skipped()
            dataset = open_dataset(file, Request(reading, "corpus.", "ignored"), self.data_dir)
            for domain, text in _read(dataset, name, skipped):
                if wanted is None or domain in wanted:
                    yield domain, text
            if warn:
                skipped.warn(file)

    def largest(self, count: int, besides: Collection[str]) -> list[str]:
        sizes: collections.Counter[str] = collections.Counter()
        for site, text in self.documents(None):
            sizes[site] += len(text)
        ranked = [site for site, _ in sizes.most_common() if site not in besides]
        if count < len(ranked):
            _log.info("Using the %d largest of %s sites.", count, f"{len(sizes):,}")
        return sorted(ranked[:count])


@dataclasses.dataclass(frozen=True)
class DomainInventory:
    """Holds a dozen bytes for each document of the chosen domains."""

    sites: Sites
    names: list[str]
    domains: np.ndarray  # These are indices into `names`.
    hashes: np.ndarray
    fingerprint: str

    def texts(self) -> Iterator[str]:
        found = (text for _, text in self.sites.documents(set(self.names)))
        for text, expected in itertools.zip_longest(found, self.hashes):
            if text is None or text_hash(Example(text)) != expected:
                path = self.sites.settings.path
                raise InputError(f"{path} changed while it was being read. Run again.")
            yield text


def find_sites(settings: CorpusSettings, data_dir: str) -> Sites:
    root = Path(settings.path).expanduser()
    if not root.is_dir() or (root / "dataset_info.json").is_file():
        if settings.group_by == "file":
            raise InputError(f"corpus.group_by is file, but {settings.path} is no folder of files.")
        return Sites(settings, data_dir, [settings.path], True, {})
    if not (files := list(_walk(root))):
        raise InputError(f"The folder {root} is empty.")
    are_shards = all(_SHARD.search(file.name) for file in files)
    by_site = settings.group_by == "site" or (settings.group_by is None and are_shards)
    found: dict[str, Path] = {}
    for file in [] if by_site else files:
        if (other := found.setdefault(domain_name(str(file)), file)) != file:
            raise InputError(
                f"{other} and {file} would be domains of one name. Rename or join them."
            )
    folders = {name: file.relative_to(root).parts[:-1] for name, file in found.items()}
    return Sites(settings, data_dir, [str(file.absolute()) for file in files], by_site, folders)


def list_documents(sites: Sites, names: list[str]) -> DomainInventory:
    index_of, digest = {name: index for index, name in enumerate(names)}, hashlib.sha256()
    domains, hashes = array.array("i"), array.array("Q")
    for domain, text in sites.documents(index_of, warn=True):
        domains.append(index_of[domain])
        hashes.append(text_hash(Example(text)))
        digest.update(f"{domain}\0{text}\0".encode())
    found = np.array(domains, np.int32), np.array(hashes, np.uint64)
    return DomainInventory(sites, names, *found, digest.hexdigest()[:16])


def domain_name(file: str) -> str:
    return _EXTENSIONS.sub("", Path(file).name)


def site_name(url: str) -> str:
    """Returns the host without "www.", or an empty string if there is none."""
    try:
        host = urllib.parse.urlsplit(url.strip() if "//" in url else f"//{url.strip()}").hostname
    except ValueError:
        return ""
    return (host or "").removeprefix("www.")


def _read(dataset: Dataset, name: str | None, skipped: Skipped) -> Iterator[tuple[str, str]]:
    if name is not None:
        yield from ((name, example.text) for example in dataset.examples(False, skipped))
        return
    table = dataset.table
    if (url := next((x for x in table.columns if name_key(x) == "url"), None)) is None:
        raise InputError(
            f"{table.name} has no url column to group its texts by site. "
            "Give C4-style pages, or a folder with a file for each domain."
        )
    if dataset.columns.text == url:
        raise InputError(f"{table.name} has a url column and no column of texts.")
    for row in table.rows():
        site, text = site_name(cell_text(row.cells.get(url))), dataset.example(row).text
        if site and text and not row.fault:
            yield site, text
        elif row.fault or not is_blank(row.cells.values()):
            skipped.add(row.fault or ("no site in its url" if text else "no text"), row.place)


def _walk(folder: Path) -> Iterator[Path]:
    for entry in visible_entries(folder):
        yield from _walk(entry) if entry.is_dir() else [entry]

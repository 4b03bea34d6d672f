"""Reads files of GitHub repositories at fixed commits."""

import csv
import dataclasses
import io
from pathlib import Path
from typing import NamedTuple

import pooch
import requests

from dadee_jax.base.errors import InputError
from dadee_jax.data.columns import Request
from dadee_jax.data.examples import Example
from dadee_jax.data.reader import open_dataset

GITHUB = "https://raw.githubusercontent.com"


class Repository(NamedTuple):
    name: str
    commit: str  # The commit fixes every file's content, so no checksums are kept.


@dataclasses.dataclass(frozen=True)
class Downloads:
    """Downloads each file from `host` once, into `scratch`."""

    host: str
    scratch: Path
    data_dir: Path  # The named data sets lie here.

    def content(self, repository: Repository, path: str) -> bytes:
        url = f"{self.host}/{repository.name}/{repository.commit}/{path}"
        pooch.get_logger().setLevel("ERROR")
        try:
            downloaded = pooch.retrieve(url, known_hash=None, path=self.scratch)
        except requests.RequestException as error:
            raise InputError(f"Cannot download {url} ({error}).") from error
        return Path(downloaded).read_bytes()

    def lines(self, repository: Repository, path: str, encoding: str = "utf-8-sig") -> list[str]:
        """Only a line feed ends a line: tweets hold the other characters that Python splits at."""
        text = self.content(repository, path).decode(encoding)
        return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]

    def records(self, repository: Repository, path: str) -> list[dict[str, str]]:
        """Returns the rows of a CSV file with a header."""
        text = self.content(repository, path).decode("utf-8-sig")
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # Issues quote whole logs.
        return list(csv.DictReader(io.StringIO(text, newline="")))

    def named_set(self, name: str) -> list[Example]:
        """Returns a set such as `sentiment:books`, which `dadee_jax` downloads if it is missing."""
        dataset = open_dataset(name, Request(), str(self.data_dir))
        return list(dataset.examples(need_labels=True))

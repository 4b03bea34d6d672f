"""The labelled texts that benchmarks score, and their result files."""

import json
import os
import platform
import random
import re
import sys
from pathlib import Path
from typing import Any

from dadee_jax.data.columns import Request
from dadee_jax.data.reader import open_dataset

RESULTS = Path(__file__).with_name("results")


def shuffled_examples(spec: str, data_dir: str) -> tuple[list[str], list[str]]:
    """A set's texts and their labels. Files are often sorted by class."""
    examples = [*open_dataset(spec, Request(labels="required"), data_dir).examples(True)]
    random.Random(0).shuffle(examples)
    return [example.text for example in examples], [str(example.label) for example in examples]


def write_json(path: Path, report: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(report, indent=1) + "\n")


def processor() -> str:
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    found = re.search(r"model name\s*: (.*)", described)
    vnni = ", with VNNI" if "vnni" in described else ""
    return f"{os.cpu_count()} cores of {found[1] if found else platform.processor()}{vnni}"

"""Chooses more Amazon reviews to test on, none of which `sentiment:DOMAIN` holds.

Li et al. 2018 released them with HATN (MIT licence). The reviews are from Blitzer et al. 2007,
who state no licence, and the labels come from the customers' stars.
"""

import html
import re

from benchmarks.jobs.cleaning import sample
from benchmarks.jobs.download import Downloads, Repository
from dadee_jax.data.examples import Example

HATN = Repository("hsqmlzno1/HATN", "23facdb09a5ec0f29e9f69c5733e7ac7977b2211")
DOMAINS = ("books", "dvd", "electronics", "kitchen")
LABELS = ("negative", "positive")
_REVIEWS_PER_LABEL = 1500
_ENDING_CHARACTERS = 40


def unseen_reviews(files: Downloads, domain: str) -> list[Example]:
    """HATN puts the title before each review, so reviews are compared by their endings."""
    known = {_ending(row.text) for row in files.named_set(f"sentiment:{domain}")}
    known_endings = tuple(known - {""})
    by_ending: dict[str, Example] = {}
    for label in LABELS:
        for line in files.lines(HATN, f"raw_data/{domain}/review_{label}"):
            ending = _ending(html.unescape(line))
            # The ending of a very short review takes in its title, so equality would miss it.
            if ending and not ending.endswith(known_endings):
                by_ending.setdefault(ending, Example(line, label=label))
    return sample(list(by_ending.values()), dict.fromkeys(LABELS, _REVIEWS_PER_LABEL))


def _ending(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())[-_ENDING_CHARACTERS:]

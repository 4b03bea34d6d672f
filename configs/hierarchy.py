"""Adapters on a tree of domains: set corpus.path. `hierarchy:cpu` fits a laptop.

`hierarchy:four_sites` and `hierarchy:thirty_sites` are the authors' two settings, on C4.
"""

import dataclasses

from ml_collections import ConfigDict

from dadee_jax import InputError
from dadee_jax.settings import HierarchySettings

FOUR_SITES = {
    "science": ["frontiersin.org", "journals.plos.org"],
    "reviews": ["booking.com", "yelp.com"],
}
UNSEEN_BY_FOUR = """ncbi.nlm.nih.gov link.springer.com scholars.duke.edu techcrunch.com medium.com
    tripadvisor.com lonelyplanet.com"""
THIRTY_SITES = """ign.com insiderpages.com eventbrite.com androidheadlines.com link.springer.com
    librarything.com csmonitor.com city-data.com forums.macrumors.com glassdoor.com oreilly.com
    pcworld.com express.co.uk answers.sap.com prweb.com instructables.com deviantart.com
    entrepreneur.com si.com gsmarena.com wired.com medium.com baltimoresun.com npr.org
    frontiersin.org chicagotribune.com foxnews.com aljazeera.com dailymail.co.uk lonelyplanet.com"""
UNSEEN_BY_THIRTY = """reuters.com ibtimes.co.uk bbc.com tripadvisor.com cnet.com telegraph.co.uk
    theatlantic.com foxbusiness.com thesun.co.uk nydailynews.com dailystar.co.uk fastcompany.com
    businessinsider.com breitbart.com nme.com fool.com youtube.com ncbi.nlm.nih.gov inquisitr.com
    kickstarter.com booking.com etsy.com agreatertown.com reference.com cnbc.com nypost.com
    deadline.com techcrunch.com finance.yahoo.com scholars.duke.edu simple.wikipedia.org
    mashable.com fineartamerica.com github.com journals.plos.org itunes.apple.com
    premium.wpmudev.org homestars.com"""


def get_config(preset: str = "") -> ConfigDict:
    config = ConfigDict(dataclasses.asdict(HierarchySettings()), type_safe=False)
    if preset == "cpu":
        config.model.update(name="distilbert/distilgpt2", max_length=128)
        config.corpus.update(max_validation_blocks=2, max_test_blocks=16)
        config.hierarchy.update(tree="auto", adapter_width=32, clustering_blocks=48)
        config.train.update(max_steps=140, batch_size=8, learning_rate=3e-3)
    elif preset == "four_sites":
        config.hierarchy.update(tree=FOUR_SITES, adapter_width=256)
        _on_c4(config, [site for group in FOUR_SITES.values() for site in group], UNSEEN_BY_FOUR)
    elif preset == "thirty_sites":
        config.hierarchy.tree = "auto"
        _on_c4(config, THIRTY_SITES.split(), UNSEEN_BY_THIRTY)
    elif preset:
        raise InputError(f"Unknown preset {preset!r}. Choose from: cpu, four_sites, thirty_sites.")
    return config


def _on_c4(config: ConfigDict, sites: list[str], unseen: str) -> None:
    config.corpus.update(path="tfds:c4/en", domains=sites, unseen=unseen.split())
    # A step takes 16 blocks from every site.
    config.train.update(batch_size=16 * len(sites), micro_batches=len(sites))

"""PABEE: no adaptation, and a text leaves when several exits in a row agree."""

import dataclasses

from dadee_jax.inference.rules import Patience, StoredRule
from dadee_jax.methods.method import Method, RuleEvidence
from dadee_jax.schema import Count


@dataclasses.dataclass(frozen=True)
class Options:
    patience: Count | None = None


def choose_rule(evidence: RuleEvidence, options: Options) -> StoredRule:
    if options.patience is not None:
        return Patience(options.patience)
    # A patience of one less than the layers already runs them all.
    return evidence.best_on_validation([Patience(t) for t in range(1, max(2, evidence.num_layers))])


METHOD = Method(Options, choose_rule=choose_rule)

"""PABEE: no adaptation, and a text leaves when several exits in a row agree."""

import dataclasses

from dadee_jax.base.schema import Count
from dadee_jax.exits.rules import Patience, StoredRule
from dadee_jax.training.method import Method, RuleInputs


@dataclasses.dataclass(frozen=True)
class Options:
    patience: Count | None = None


def choose_rule(inputs: RuleInputs, options: Options) -> StoredRule:
    if options.patience is not None:
        return Patience(options.patience)
    # A patience of one less than the layers already runs them all.
    return inputs.best_on_validation([Patience(t) for t in range(1, max(2, inputs.num_layers))])


METHOD = Method(Options, choose_rule=choose_rule)

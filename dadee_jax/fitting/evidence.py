"""The texts of a fit that calibrate its exit policy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dadee_jax.data.corpus import Corpus
from dadee_jax.data.families import is_first_of_family
from dadee_jax.data.parts import Part
from dadee_jax.data.tokens import Tokens
from dadee_jax.exits.calibration import (
    CalibrationRecipe,
    Record,
    calibrate_policy,
    texts_to_calibrate,
)
from dadee_jax.exits.model import Model
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.exits.scores import find_score
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import ExitSettings
from dadee_jax.students.ridge import LeftOut


class Evidence(NamedTuple):
    held_out: Tokens  # Texts that the early exits never saw. The model itself answers these.
    trained_on: Tokens  # Target texts that the exits learnt.
    left_out_logits: np.ndarray  # [texts trained on, exits, classes], from fits without each text.
    inverse_temperatures: np.ndarray  # [domains, exits], for `ExitPolicy`.
    side: str  # Whether the texts are of the "source" or the "target".

    @classmethod
    def of(
        cls,
        config: ModelConfig,
        corpus: Corpus,
        tokenize: Callable[[Part], Tokens],
        aim: ExitSettings,
        left_out: LeftOut | None,
    ) -> "Evidence":
        """Source texts count only as texts of a named domain, or if the target has too few."""
        if left_out is None:  # A fine-tuned model cannot say what it would be without a text.
            no_logits = np.empty((0, *config.policy_shape[1:]), np.float32)
            left_out = LeftOut(np.arange(0), no_logits, np.ones((1, 1)))
        target = corpus.target_train
        held_out = tokenize(corpus.target_calibration or target.take(np.arange(0)))
        trained_on = target.take(left_out.rows)
        counts = ~np.isin(trained_on.hashes, corpus.source_train.hashes)

        has_enough = len(held_out) > 0 or counts.sum() >= texts_to_calibrate(aim)
        side = "target" if has_enough or not corpus.has_source else "source"
        if config.domains or side == "source":
            held_out = tokenize(corpus.source_validation.distinct()).joined(held_out)
        if not config.domains and side == "source":
            counts[:] = False
        learnt = tokenize(trained_on.take(counts))
        # The learnt texts come first, so no held-out text counts whose kin the exits have seen.
        of_learnt, of_held_out = np.split(
            is_first_of_family(learnt.joined(held_out)), [len(learnt)]
        )
        return cls(
            held_out.subset(of_held_out),
            learnt.subset(of_learnt),
            left_out.logits[counts][of_learnt],
            left_out.inverse_temperatures,
            side,
        )

    def calibrate(
        self, model: Model, aim: ExitSettings, recipe: CalibrationRecipe
    ) -> tuple[ExitPolicy, Record]:
        """A policy for every domain, and its record."""
        config = model.model_config
        if score := find_score(aim.rule):  # A score reads the probabilities that users see.
            start = ExitPolicy.of(1, score=score)
        else:
            start = ExitPolicy.of(1, self.inverse_temperatures, self._savings(config, recipe))
        left_out = ExitOutputs.of(self.left_out_logits, self.trained_on, config.label_space)
        policy, record = calibrate_policy(
            config,
            start,
            range(len(config.paths)),
            self.held_out,
            model.outputs,
            aim,
            left_out,
            recipe,
        )
        return policy, record if config.domains else record | {"domain": self.side}

    def _savings(self, config: ModelConfig, recipe: CalibrationRecipe) -> np.ndarray:
        """[exits]. Savings suit only frozen exits, whose confidence is their chance of agreeing."""
        if not (config.frozen and recipe.counts_tokens):
            return np.zeros(len(config.depths))
        lengths = np.r_[self.held_out.first_lengths, self.trained_on.first_lengths]
        usual_length = lengths.mean() if len(lengths) else config.max_length
        skipped_share = 1 - np.array(config.depths) / config.num_layers
        return np.asarray(skipped_share / usual_length)

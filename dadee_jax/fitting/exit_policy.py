"""Which of a fit's texts calibrate its exit policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dadee_jax.data.corpus import Corpus
from dadee_jax.data.parts import Part
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.devices import to_host
from dadee_jax.engine.model import JaxModel
from dadee_jax.exits.calibration import calibrate_policy, texts_to_calibrate
from dadee_jax.exits.model import Model
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.run_folder.configs import ModelConfig
from dadee_jax.settings import ExitSettings


class Evidence(NamedTuple):
    """Texts that the exits never saw, and target texts with the logits of fits without them."""

    held_out: Tokens
    trained_on: Tokens
    left_out: np.ndarray  # [texts trained on, exits, classes]
    side: str  # Whether they are "source" or "target" texts.

    @classmethod
    def of(
        cls, model: JaxModel, corpus: Corpus, tokenize: Callable[[Part], Tokens], aim: ExitSettings
    ) -> "Evidence":
        """Source texts count only as texts of a named domain, or if the target has too few."""
        config, target = model.model_config, corpus.target_train
        nothing = {"rows": np.arange(0), "logits": np.empty((0, *config.policy_shape[1:]), "f4")}
        stored = to_host(model.params["left_out"]) if "left_out" in model.params else nothing
        part = target._replace(rows=target.rows[stored["rows"]])
        is_new = ~np.isin(part.hashes, corpus.source_train.hashes)
        held_out = tokenize(corpus.target_calibration or target._replace(rows=target.rows[:0]))
        is_enough = is_new.sum() >= texts_to_calibrate(aim)
        has_target = len(held_out) or is_enough or not corpus.has_source
        if config.domains or not has_target:
            held_out = tokenize(corpus.source_validation.distinct()).joined(held_out)
        is_new &= bool(config.domains or has_target)
        trained_on = tokenize(part._replace(rows=part.rows[is_new]))
        side = "target" if has_target else "source"
        return cls(held_out, trained_on, stored["logits"][is_new], side)

    def savings(self, config: ModelConfig) -> np.ndarray:
        """For `ExitPolicy`. They suit only exits whose confidence is their chance of agreeing."""
        lengths = np.r_[self.held_out.lengths, self.trained_on.lengths]
        usual = lengths.mean() if len(lengths) else config.max_length
        return config.frozen * (1 - np.array(config.depths) / config.num_layers) / usual

    def calibrate(
        self, model: Model, start: ExitPolicy, aim: ExitSettings
    ) -> tuple[ExitPolicy, dict[str, Any]]:
        """That policy with new thresholds for every domain, and its record."""
        config, left_out = model.model_config, ExitOutputs.of(self.left_out, self.trained_on)
        domains = range(len(config.paths))
        policy, record = calibrate_policy(
            config, start, domains, self.held_out, model.outputs, aim, left_out
        )
        return policy, record if config.domains else record | {"domain": self.side}

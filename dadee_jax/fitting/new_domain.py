"""Gives a fitted model one more domain, from that domain's unlabelled texts alone."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.first_exit import network_logits
from dadee_jax.engine.model import JaxModel
from dadee_jax.evaluation.answers import choice_logits, joined_logits
from dadee_jax.exits.calibration import calibrate_policy
from dadee_jax.exits.ngrams import Vocabulary
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.settings import ExitSettings
from dadee_jax.students.ridge import fit_exits, over_domains
from dadee_jax.teachers.self_training import self_trained
from dadee_jax.training.regression import Views
from dadee_jax.training.texts import with_features


def with_domain(
    model: JaxModel, name: str, tokens: Tokens, aim: ExitSettings
) -> tuple[JaxModel, np.ndarray, dict[str, Any]]:
    """The new model, the share of the texts that resemble each older domain, and the new record.

    The teacher is the older domains, mixed by those shares and self-trained on the texts. The
    student starts from the same mixture. Predictions that left each text out set the threshold.
    """
    config, router, count = model.model_config, model.router, len(model.model_config.domains)
    assert config.tree is not None and router is not None and isinstance(model.rule, ExitPolicy)
    votes = np.bincount(router.route(tokens), minlength=count) / len(tokens)
    older = jax.device_get({part: model.params[part] for part in ("exits", "carry", "ngrams")})
    mixture = over_domains(lambda x: np.tensordot(votes, x, 1).astype(x.dtype), older)
    start = dataclasses.replace(model, params=model.params | mixture)
    texts = with_features(tokens.in_domains(0), None, model.encoder.encode)
    views, vocabulary = Views.of(texts, config.num_layers), Vocabulary.from_arrays(older["ngrams"])
    inputs, is_multi = views(texts), config.multi_label
    questions = choice_logits(start.outputs(texts.tokens).logits[:, -1], is_multi).swapaxes(0, 1)
    logits = joined_logits([self_trained(inputs, x) for x in questions], is_multi)
    shared = {part: x for part, x in model.params.items() if part in ("encoder", "network")}
    of_network = network_logits(shared["network"], tokens) if "network" in shared else None
    own = np.ones(len(texts), bool)
    exits = fit_exits(texts, logits, own, vocabulary, views, is_multi, of_network, mixture)

    tree = config.tree.with_leaf(name, config.tree.leaf_of(config.domains[votes.argmax()]))
    config = dataclasses.replace(config, domains=[*config.domains, name], tree=tree)
    old = model.rule.of_domains(np.r_[:count, 0])  # The last row is replaced.
    sharpness = np.array(np.broadcast_to(old.sharpness, (count + 1, len(config.depths))))
    sharpness[-1] = exits.sharpness
    left_out = ExitOutputs.of(exits.left_out, tokens.in_domains(count))
    policy, nothing = dataclasses.replace(old, sharpness=sharpness), tokens.subset(np.arange(0))
    policy, record = calibrate_policy(
        config, policy, [count], nothing, model.outputs, aim, left_out
    )
    heads = over_domains(lambda x, new: np.r_[x, new[None]], older, exits.params)
    parts = config, model.stage, model.text_tokenizer, policy, router.with_domain(tokens)
    return JaxModel(*parts, shared | heads), votes, record

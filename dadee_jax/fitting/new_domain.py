"""Gives a fitted model one more domain, from that domain's unlabelled texts alone."""

import dataclasses

import jax
import numpy as np

from dadee_jax.assembly.model import JaxModel
from dadee_jax.data.families import is_first_of_family
from dadee_jax.data.tokens import Tokens
from dadee_jax.engine.first_exit import network_logits
from dadee_jax.exits.calibration import Record, calibrate_policy
from dadee_jax.exits.outputs import ExitOutputs
from dadee_jax.exits.rules import ExitPolicy
from dadee_jax.fitting.recipe import RECIPE
from dadee_jax.models.classifier import Params
from dadee_jax.settings import ExitSettings
from dadee_jax.students.linear_exits import Examples, Exits, fit_exits
from dadee_jax.students.ridge import over_domains
from dadee_jax.teachers.self_training import self_trained_logits
from dadee_jax.training.regression import Views
from dadee_jax.training.texts import with_features


def with_domain(
    model: JaxModel, name: str, tokens: Tokens, aim: ExitSettings
) -> tuple[JaxModel, np.ndarray, Record]:
    """The new model, the share of the texts that resemble each older domain, and the new record."""
    config, router = model.model_config, model.router
    assert config.tree is not None and router is not None and isinstance(model.rule, ExitPolicy)
    new_index = len(config.domains)
    shares = np.bincount(router.route(tokens), minlength=new_index) / len(tokens)
    shared = {part: x for part, x in model.params.items() if part in ("encoder", "network")}
    older = jax.device_get({part: x for part, x in model.params.items() if part not in shared})
    mixture = over_domains(
        lambda weights: np.tensordot(shares, weights, 1).astype(weights.dtype), older
    )
    exits = _exits_from(dataclasses.replace(model, params=shared | mixture), mixture, tokens)

    nearest_leaf = config.tree.leaf_of(config.domains[shares.argmax()])
    config = dataclasses.replace(
        config, domains=[*config.domains, name], tree=config.tree.with_leaf(name, nearest_leaf)
    )
    left_out = ExitOutputs.of(exits.left_out, tokens.in_domains(new_index), config.label_space)
    policy, record = calibrate_policy(
        config,
        _with_new_row(model.rule, new_index, exits.inverse_temperatures),
        domains=[new_index],
        held_out=tokens.subset(np.arange(0)),
        full_pass=model.outputs,
        aim=aim,
        left_out=left_out.take(is_first_of_family(tokens)),
    )
    heads = over_domains(lambda weights, new: np.r_[weights, new[None]], older, exits.params)
    grown = JaxModel(
        config,
        model.stage,
        model.text_tokenizer,
        policy,
        router.with_domain(tokens),
        shared | heads,
    )
    return grown, shares, record


def _exits_from(start: JaxModel, start_heads: Params, tokens: Tokens) -> Exits:
    """The teacher is `start`, self-trained on the texts. The student begins with its weights."""
    config, recipe = start.model_config, RECIPE.linear_teacher
    texts, space = (
        with_features(tokens.in_domains(0), None, start.encoder.encode),
        config.label_space,
    )
    views = Views.of(texts, config.num_layers)
    inputs, before = (
        views(texts),
        space.logits_as_questions(start.outputs(texts.tokens).logits[:, -1]),
    )
    after = [
        self_trained_logits(inputs, logits, recipe.head, recipe.self_training)
        for logits in before.swapaxes(0, 1)
    ]
    network = start.params.get("network")
    examples = Examples(
        texts,
        logits=space.centred(space.logits_from_questions(np.stack(after, 1))),
        weights=np.ones(len(texts), np.float32),
        is_own=np.ones(len(texts), bool),
        is_held_out=np.zeros(len(texts), bool),
        network_logits=network_logits(network, tokens) if network else None,
    )
    return fit_exits(examples, start_heads, views, space, RECIPE.ridge_student.exits)


def _with_new_row(
    policy: ExitPolicy, num_domains: int, inverse_temperatures: np.ndarray
) -> ExitPolicy:
    """With one more domain, whose thresholds are a copy until they are calibrated."""
    grown = policy.of_domains(np.r_[:num_domains, 0])
    table = np.broadcast_to(
        grown.inverse_temperatures, (num_domains + 1, len(inverse_temperatures))
    )
    return dataclasses.replace(
        grown, inverse_temperatures=np.r_[table[:-1], [inverse_temperatures]]
    )

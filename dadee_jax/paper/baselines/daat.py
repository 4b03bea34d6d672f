"""DAAT, reconstructed: post-train the backbone on both domains, then train it adversarially.

Both steps start from the pretrained backbone. The source stage is the model to compare with.
"""

import dataclasses
import logging
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dadee_jax.base.schema import NonNegative
from dadee_jax.data.packing import PADDING, Packed
from dadee_jax.data.tokens import share_budget
from dadee_jax.models.classifier import Classifier, Params, apply
from dadee_jax.models.masked_lm import MaskedLm, load_masked_lm, new_masked_lm
from dadee_jax.models.pretrained import load_encoder
from dadee_jax.paper.joint import Objective, joint_task, label_loss
from dadee_jax.paper.losses import DomainHeads, Outputs, domain_loss, ramp
from dadee_jax.paper.source_task import new_model
from dadee_jax.training.context import Context
from dadee_jax.training.loop import Task
from dadee_jax.training.method import ONE_EXIT, Method
from dadee_jax.training.schedules import adam_by_weight, clipped
from dadee_jax.training.updates import (
    DROPOUT,
    NEW_HEADS,
    SAMPLING,
    Learner,
    Metrics,
    accumulate,
    step_key,
)

_log = logging.getLogger(__name__)
HEAD = DomainHeads(widths=())
MASKED_SHARE = 0.15
# The domain head learns this much faster than the exits, or it would be fooled without bound.
_DOMAIN_HEAD_TIMES = 10


@dataclasses.dataclass(frozen=True)
class Options:
    # What it ramps up to. At the paper's 1 the encoder outruns the linear head, in a short run.
    reversal: NonNegative = 0.01


class MaskedPairs(NamedTuple):
    """One pair a row. Weights are 0 for filling."""

    texts: Packed
    is_mixed: Any  # [rows]: a target and a source text, not two target texts.
    pair_weights: Any
    places: Any  # [rows, most masked]
    hidden_words: Any
    word_weights: Any


def masked_pairs(context: Context, step: int) -> MaskedPairs:
    """Every second pair is mixed, and only the tokens of target texts are masked."""
    adapt, width = context.settings.adapt, context.settings.model.max_length
    (sources, targets), draw = context.shuffles(adapt), _generator(context, step)
    each = adapt.batch_size // adapt.micro_batches
    shape = adapt.micro_batches, -(-each // context.devices.count) * context.devices.count
    ids, types, owners = np.zeros((3, *shape, width), np.int32)
    places, words = np.zeros((2, *shape, max(1, round(MASKED_SHARE * width))), np.int32)
    is_mixed, is_pair, is_masked = np.zeros(shape), np.zeros(shape), np.zeros(places.shape)
    drawn = zip(targets.endless_batch(step), sources.epoch_batch(step)[0], strict=True)
    for number, (target, source) in enumerate(drawn):
        row, mixed = divmod(number, each), (step * adapt.batch_size + number) % 2
        other = context.target.tokens[int(draw.integers(len(context.target)))]
        parts = [(context.target.tokens[target], True)]
        partner = context.source.tokens[source] if mixed else other
        parts.insert(draw.integers(2), (partner, not mixed))
        pair, second, maskable = _join(*parts, width=width)
        chosen = draw.permutation(maskable)[: max(1, round(MASKED_SHARE * len(maskable)))]
        at = (*row, slice(len(chosen)))
        places[at], words[at], is_masked[at] = chosen, pair[chosen], 1
        pair[chosen] = _corrupted(context, pair[chosen], draw)
        ids[row][: len(pair)], types[row][second:], owners[row][len(pair) :] = pair, 1, PADDING
        is_mixed[row], is_pair[row] = mixed, 1
    positions = np.broadcast_to(np.arange(width, dtype=np.int32), ids.shape)
    starts = np.zeros((*shape, 1), np.int32)
    return MaskedPairs(
        texts=Packed(ids, types, positions, owners, starts, starts[..., 0]),
        is_mixed=is_mixed.astype(np.float32),
        pair_weights=(is_pair / adapt.batch_size).astype(np.float32),
        places=places,
        hidden_words=words,
        word_weights=(is_masked / max(1, is_masked.sum())).astype(np.float32),
    )


def post_training_step(
    classifier: Classifier,
    optimizer: optax.GradientTransformation,
    learner: Learner,
    batches: MaskedPairs,
    seed: Array,
) -> tuple[Learner, Metrics]:
    def loss(params: Params, batch: MaskedPairs, key: Array) -> tuple[Array, Metrics]:
        encoder = params["encoder"]
        hidden = classifier.states(encoder, batch.texts, key)[-1]
        hidden = hidden.astype(jnp.float32)
        masked = jnp.take_along_axis(hidden, batch.places[..., None], axis=1)
        head = MaskedLm(classifier.architecture)
        words = apply(head, params["masked_lm"], masked, encoder["embeddings"]["words"])
        by_word = optax.softmax_cross_entropy_with_integer_labels(words, batch.hidden_words)
        (mixed,) = apply(HEAD, params["mixed"], hidden[None, :, 0])
        by_pair = optax.sigmoid_binary_cross_entropy(mixed, batch.is_mixed)
        terms = {
            "masked_lm_loss": (by_word * batch.word_weights).sum(),
            "domain_loss": (by_pair * batch.pair_weights).sum(),
        }
        terms["loss"] = terms["masked_lm_loss"] + terms["domain_loss"]
        return terms["loss"], terms

    gradients, terms = accumulate(loss, learner.params, batches, step_key(seed))
    return learner.descend(optimizer, gradients), {name: x.sum() for name, x in terms.items()}


def post_training_optimizer(context: Context, untrained: list[str]) -> optax.GradientTransformation:
    """Untrained heads learn at the exits' rate, or the encoder would bend to their noise."""
    adapt, for_heads = context.settings.adapt, context.settings.train.exit_learning_rate
    rates = dict.fromkeys(untrained, for_heads or adapt.learning_rate)
    descent = context.descent(adapt)
    adam = adam_by_weight(lambda path: rates.get(path[0], adapt.learning_rate), descent)
    return clipped(adam, descent.gradient_clip)


def post_training_task(context: Context, _source_model: Params, _options: Any) -> Task:
    classifier, devices, adapt = context.classifier, context.devices, context.settings.adapt
    a, size = classifier.architecture, len(context.source)
    name = context.settings.model.reference
    if (head := load_masked_lm(name, a)) is None:
        _log.warning("%s has no masked-LM head, so post-training starts an untrained one.", name)
    optimizer = post_training_optimizer(context, ["mixed"] if head else ["mixed", "masked_lm"])
    update = devices.jit_update(partial(post_training_step, classifier, optimizer))

    def init(params: Params, seed: Array) -> Learner:
        mixed = HEAD.start(step_key(seed), 1, a.hidden_size)
        return Learner.start(optimizer, params | {"mixed": mixed})

    def start() -> Learner:
        params = {"encoder": load_encoder(name, a), "masked_lm": head or new_masked_lm(a)}
        return Learner(*devices.jit_init(init, devices.put_state(params), context.seed(NEW_HEADS)))

    def step(learner: Learner, number: int) -> tuple[Learner, Metrics]:
        inputs = masked_pairs(context, number), context.seed(DROPOUT, number)
        return update(learner, *devices.put_batch(inputs))

    return Task(
        start=start,
        step=step,
        weights=lambda learner: {"encoder": learner.params["encoder"]},
        validate=lambda _: {},  # There is no classifier yet.
        steps_per_epoch=adapt.steps_per_epoch(size),
        total_steps=adapt.total_steps(size),
        learning_rate=partial(context.descent(adapt).rate_at, adapt.learning_rate),
        facts={"pretrained_masked_lm": head is not None},
    )


def adversarial_terms(classifier: Classifier, options: Options, outputs: Outputs) -> Metrics:
    confusion = domain_loss(HEAD, outputs, 1, options.reversal * ramp(outputs.progress))
    return {"label_loss": label_loss(classifier, outputs), **confusion}


def adversarial_task(context: Context, post_trained: Params, options: Options) -> Task:
    classifier, train = context.classifier, context.settings.train
    for_heads = train.exit_learning_rate or train.learning_rate
    rates = {"encoder": train.learning_rate, "exits": for_heads}
    rates["own"] = _DOMAIN_HEAD_TIMES * for_heads
    objective = Objective(
        terms=partial(adversarial_terms, classifier, options),
        rate=lambda path: rates[path[0]],
        init_own=lambda key: HEAD.start(key, 1, classifier.architecture.hidden_size),
    )
    return joint_task(context, new_model(context, post_trained["encoder"]), objective, train)


def _generator(context: Context, step: int) -> np.random.Generator:
    return np.random.default_rng(context.seed(SAMPLING, step))


def _join(*parts: tuple[np.ndarray, bool], width: int) -> tuple[np.ndarray, int, np.ndarray]:
    """Two texts as a pair, where its second starts, and the places of the maskable texts' words."""
    (first, _), (second, _) = parts
    lengths = share_budget([len(first) - 2, len(second) - 2], width - 3)
    pair = np.concatenate(
        [first[: 1 + lengths[0]], first[-1:], second[1 : 1 + lengths[1]], second[-1:]]
    )
    spans = 1 + np.arange(lengths[0]), 2 + lengths[0] + np.arange(lengths[1])
    maskable = [span for span, (_, allowed) in zip(spans, parts, strict=True) if allowed]
    return pair, 2 + lengths[0], np.concatenate(maskable)


def _corrupted(context: Context, words: np.ndarray, draw: np.random.Generator) -> np.ndarray:
    """BERT's rule: 80% become the mask, 10% a random word, and 10% stay."""
    luck = draw.random(len(words))
    others = draw.integers(context.classifier.architecture.vocab_size, size=len(words))
    masks = np.full_like(words, context.mask_id)
    return np.select([luck < 0.8, luck < 0.9], [masks, others], words)


METHOD = Method(
    Options,
    model_spec=lambda _: ONE_EXIT,
    preparation_task=post_training_task,
    adaptation_task=adversarial_task,
    needs_mask_token=True,
    version=2,
)

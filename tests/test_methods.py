import dataclasses
from functools import partial

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit, log_softmax, rel_entr, softmax

from dadee_jax.data.batches import Batcher
from dadee_jax.data.label_space import SEVERAL_LABELS, class_weights
from dadee_jax.models.discriminator import Discriminators
from dadee_jax.paper import dadee, dadee_task, source, source_task
from dadee_jax.settings import AdaptSettings, Settings, TrainSettings
from dadee_jax.training.updates import Learner
from tests.helpers import context_of, same, tiny_model, toy_rows

RANDOM = np.random.default_rng(0)
EVEN = np.full(5, 1 / 5)


def layer_average(values):
    return (1 * values[0] + 2 * values[1] + 3 * values[2]).mean() / 6


def test_source_loss_is_equation_1():
    logits, labels = RANDOM.normal(size=(3, 5, 4)), np.array([0, 3, 1, 1, 2])
    expected = layer_average(-log_softmax(logits, -1)[:, np.arange(5), labels])
    assert source.source_loss(logits, labels, EVEN) == pytest.approx(expected, rel=1e-5)


def test_adversarial_losses_are_equations_2_and_3():
    real, fake = RANDOM.normal(size=(2, 3, 5))
    features = dadee.DiscriminatorBatch(None, None, EVEN, EVEN)
    expected = layer_average(-np.log(expit(real)) - np.log(1 - expit(fake)))
    assert dadee.discriminator_loss(real, fake, features) == pytest.approx(expected, rel=1e-5)
    expected = layer_average(-np.log(expit(fake)))
    assert dadee.generator_loss(fake, EVEN) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("temperature", [1, 20])
def test_distillation_loss_is_equation_4(temperature):
    teacher, student = 3 * RANDOM.normal(size=(2, 3, 5, 4))
    p, q = (softmax(logits / temperature, -1) for logits in (teacher, student))
    expected = temperature**2 * layer_average(rel_entr(p, q).sum(-1))
    loss = dadee.distillation_loss(teacher, student, EVEN, temperature)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_balanced_weights_match_scikit_learn():
    from sklearn.utils import compute_class_weight

    labels = np.array([0] * 9 + [1] * 2 + [2])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    np.testing.assert_allclose(class_weights(labels, 3, "balanced"), expected, rtol=1e-6)


def test_each_of_several_labels_balances_its_own_yes_and_no():
    labels = np.array([[1, 1], [0, 1], [0, 0], [0, 0]])
    weights = SEVERAL_LABELS.option_weights(labels, 2, "balanced")
    np.testing.assert_allclose(weights, [[2 / 3, 2], [1, 1]], rtol=1e-6)


@pytest.fixture(scope="module")
def world():
    classifier, params, encoder = tiny_model("mean", classes=2)
    quiet = dataclasses.replace(classifier.architecture, hidden_dropout=0, attention_dropout=0)
    tables = [encoder.encode(text for text, _ in toy_rows(8, "it is a", seed)) for seed in (0, 1)]
    context = context_of(Settings(), dataclasses.replace(classifier, architecture=quiet), *tables)
    return context, params


def adapt_once(world, options=None, **schedule):
    context, params = world
    settings = Settings(adapt=AdaptSettings(batch_size=8, learning_rate=0.01, **schedule))
    model = context.devices.put_state(params)
    context = dataclasses.replace(context, settings=settings)
    task = dadee_task.adaptation_task(context, model, options or dadee.Options())
    start = task.start()
    before = jax.tree.map(np.array, start)
    after, scores = task.step(start, 0)
    assert all(x.is_deleted() for x in jax.tree.leaves(start)), "the state was not donated"
    assert same(model, params), "the source model must stay bit-identical"
    assert same(task.weights(after)["exits"], params["exits"])
    return before, jax.device_get(after), scores


def first_moments(learner):
    """After one step, a tenth of the gradient. Adam's update would magnify rounding."""
    return np.concatenate([x.ravel() for x in jax.tree.leaves(learner.optimizer_state) if x.ndim])


def test_adaptation_starts_from_the_source_model_and_counts_each_step_once(world):
    before, after, scores = adapt_once(world)
    assert same(before["generator"].params, world[1]["encoder"])
    assert scores["distillation_loss"] == pytest.approx(0, abs=1e-6)
    for name in ("generator", "discriminators"):
        assert optax.tree.get(after[name].optimizer_state, "count") == 1
        assert not same(before[name].params, after[name].params)


def test_micro_batches_and_uncached_features_give_the_same_step(world):
    _, whole, _ = adapt_once(world)
    _, split, _ = adapt_once(world, micro_batches=2, feature_cache_mb=0)
    for name in whole:
        np.testing.assert_allclose(
            first_moments(whole[name]), first_moments(split[name]), atol=1e-6
        )


def test_source_micro_batches_give_the_same_step(world):
    context, params = world

    def moments(micro_batches):
        settings = Settings(train=TrainSettings(batch_size=8, micro_batches=micro_batches))
        changed = dataclasses.replace(context, settings=settings)
        task = source_task.source_task(changed, lambda: params["encoder"])
        return first_moments(task.step(task.start(), 0)[0])

    np.testing.assert_allclose(moments(1), moments(4), atol=1e-6)


def test_the_clipping_options_clip(world):
    options = dadee.Options(discriminator_clip=0.01, gradient_clip=1e-3)
    _, after, _ = adapt_once(world, options)
    assert max(np.abs(x).max() for x in jax.tree.leaves(after["discriminators"].params)) <= 0.01
    moment = optax.tree.get(after["generator"].optimizer_state, "mu")
    assert optax.tree.norm(moment) == pytest.approx(0.1 * 1e-3, rel=1e-3)


@pytest.mark.parametrize("side", ["frozen", "adapted"])
def test_each_step_lowers_its_own_loss_and_leaves_the_other_state_alone(world, side):
    context, params = world
    tables, weights = (
        [context.source.tokens, context.target.tokens],
        np.full((1, 8), 1 / 8, np.float32),
    )
    texts = Batcher(
        tables, lambda _: [np.arange(8)] * 2, steps=1, micro_batches=1, max_shapes=1, row_multiple=1
    )(0)
    frozen = RANDOM.normal(size=(1, 8, 3, 16)).astype(np.float32)
    batch, seed = dadee.AdaptBatch(texts, frozen, weights, weights), context.seed(0)
    options, sgd, jit = dadee.Options(side), optax.sgd(0.01), context.devices.jit_update
    generate = jit(partial(dadee.generator_step, context.classifier, options, sgd))
    discriminate = jit(partial(dadee.discriminator_step, options, sgd))
    discriminators = Learner.start(
        sgd, Discriminators().init(jax.random.key(0), frozen[0].swapaxes(0, 1))["params"]
    )
    generator = Learner.start(sgd, context.devices.put_state(params["encoder"]))

    kept, losses = jax.tree.map(np.array, discriminators), []
    for _ in range(2):
        generator, (features, scores) = generate(
            generator, params["exits"], discriminators.params, batch, seed
        )
        losses.append(scores["loss"])
    assert losses[1] < losses[0] and same(discriminators, kept)
    assert np.array_equal(features.source, frozen[0].swapaxes(0, 1)) == (side == "frozen")

    kept, losses = jax.tree.map(np.array, generator), []
    for _ in range(2):
        discriminators, scores = discriminate(discriminators, features)
        losses.append(scores["discriminator_loss"])
    assert losses[1] < losses[0] and same(generator, kept)

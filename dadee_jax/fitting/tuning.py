"""Runs `model.tuning_steps` as the preparation of a job whose encoder is otherwise frozen."""

import dataclasses

import numpy as np

from dadee_jax.fitting.job import Job
from dadee_jax.students.tuning import tuning_task
from dadee_jax.training.loop import Task
from dadee_jax.training.texts import Texts, joined, with_features


def tune_encoder(job: Job) -> None:
    """Source validation stays unseen, so it can still choose the heads' settings."""
    if job.store.summary("source"):  # The job started from that model's encoder, which is tuned.
        return
    if not job.store.summary("prepare"):
        job.run_stage("prepare", lambda: _task(job))
    job.freeze(job.store.weights("prepare")["encoder"])


def _task(job: Job) -> Task:
    steps, encoder = job.settings.model.tuning_steps, job.pretrained.weights
    labelled = _with_class_names(job)
    text_weights = np.ones(len(labelled), np.float32)  # The names come last, and each weighs 1.
    if (sample_weights := job.inputs.sample_weights) is not None:
        text_weights[: len(sample_weights)] = sample_weights
    return tuning_task(job.context, encoder, labelled, text_weights, steps, job.recipe.tuning)


def _with_class_names(job: Job) -> Texts:
    """The source, and each class's name as one more text of that class."""
    config, source = job.config, job.inputs.source
    if config.pairs:
        return source
    tokens = job.backbone.text_tokenizer.encode(x.replace("_", " ") for x in config.label_names)
    names = with_features(tokens, None, job.pretrained.encode)
    labels = np.r_[source.labels, config.label_space.answers(np.eye(len(tokens)))]
    return dataclasses.replace(joined(source, names), labels=labels)

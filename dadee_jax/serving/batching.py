"""Runs all the requests that are waiting together. None is ever held back for company."""

import asyncio
import collections
import dataclasses
import logging
import time
from typing import NamedTuple

import numpy as np

from dadee_jax.data.examples import Text, characters
from dadee_jax.exits.model import Model
from dadee_jax.exits.predictor import check_rule
from dadee_jax.exits.promise import warn_if_broken
from dadee_jax.exits.rules import as_rule
from dadee_jax.serving.metrics import ServerMetrics
from dadee_jax.serving.protocol import Query, RefusedError
from dadee_jax.tree.text_router import placed

_log = logging.getLogger(__name__)
BATCH_TOKENS = 16_384
_CHARACTERS_A_TOKEN = 4
WORKERS = 2  # One tokenises or finishes its slowest text while the other keeps the device busy.


class Answer(NamedTuple):
    probabilities: np.ndarray
    exit_layers: np.ndarray
    lengths: np.ndarray
    seconds: tuple[float, float, float]  # Tokenising, queueing and running.
    domains: np.ndarray


@dataclasses.dataclass(eq=False)
class _Job:
    query: Query
    future: "asyncio.Future[Answer | RefusedError]"
    queued: float = dataclasses.field(default_factory=time.perf_counter)


class RequestQueue:
    def __init__(self, saved: Model, threshold: float | None, metrics: ServerMetrics) -> None:
        self._rule, own = as_rule(threshold, saved.rule), saved.text_tokenizer
        check_rule(self._rule, saved.model_config)
        warn_if_broken(saved.promise, threshold)
        self._engine, self._metrics, self._most_tokens = saved.engine(), metrics, own.most_tokens
        self._tokenizers = own, own.keeping_tail()
        self._chunk_tokens = own.max_length
        self._jobs: collections.deque[_Job] = collections.deque()
        self._has_jobs, self._router = asyncio.Event(), saved.router
        metrics.queue.set_function(lambda: len(self._jobs))

    def warmup(self) -> None:
        self._engine.warmup(self._rule)

    async def answer(self, query: Query) -> Answer:
        self._jobs.append(job := _Job(query, asyncio.get_running_loop().create_future()))
        self._has_jobs.set()
        try:
            answer = await job.future
        except asyncio.CancelledError:  # The client has gone.
            if job in self._jobs:
                self._jobs.remove(job)
            raise
        if isinstance(answer, RefusedError):
            raise answer
        return answer

    async def work(self) -> None:
        while await self._has_jobs.wait():
            if not (jobs := self._take()):
                self._has_jobs.clear()
                continue
            try:
                answers = await asyncio.to_thread(self._run, jobs)
            except Exception as error:  # Its message could quote a text.
                _log.warning("The model failed with %s.", type(error).__name__)
                answers = [RefusedError("Backend", "The model failed.") for _ in jobs]
            for job, answer in zip(jobs, answers, strict=True):
                if not job.future.done():
                    job.future.set_result(answer)

    def _take(self) -> list[_Job]:
        """The oldest jobs that are truncated alike."""
        jobs: list[_Job] = []
        room = BATCH_TOKENS
        while self._jobs and room > 0:
            if jobs and self._jobs[0].query.keeps_tail != jobs[0].query.keeps_tail:
                break
            jobs.append(self._jobs.popleft())
            room -= sum(map(self._room_for, jobs[-1].query.texts))
        return jobs

    def _room_for(self, text: Text) -> int:
        """A guess at its tokens. Every text counts as one chunk at least."""
        guessed = characters(text) // _CHARACTERS_A_TOKEN
        return min(max(guessed, self._chunk_tokens), self._most_tokens)

    def _run(self, jobs: list[_Job]) -> list[Answer | RefusedError]:
        start, tokenizer = time.perf_counter(), self._tokenizers[jobs[0].query.keeps_tail]
        tokens = tokenizer.encode(text for job in jobs for text in job.query.texts)
        tokens = placed(tokens, np.concatenate([job.query.domains for job in jobs]), self._router)
        tokenised = time.perf_counter()
        probabilities, exits = self._engine.run(tokens, self._rule)
        running = time.perf_counter() - tokenised
        self._metrics.batch_sizes.observe(len(tokens))
        self._metrics.batch_tokens.observe(int(tokens.lengths.sum()))

        def answer(job: _Job, end: int) -> Answer | RefusedError:
            rows = slice(end - len(job.query.texts), end)
            if not job.query.truncate and tokens.truncated[rows].any():
                return RefusedError(
                    "Validation", f"`inputs` must have at most {self._most_tokens} tokens."
                )
            if not np.isfinite(probabilities[rows]).all():
                return RefusedError("Backend", "score is NaN")
            seconds = tokenised - start, start - job.queued, running
            domains = tokens.domains[rows]
            return Answer(probabilities[rows], exits[rows], tokens.lengths[rows], seconds, domains)

        return [*map(answer, jobs, np.cumsum([len(job.query.texts) for job in jobs]))]

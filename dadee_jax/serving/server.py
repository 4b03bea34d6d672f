"""The routes, the limits on load, and the server's life from binding to SIGTERM."""

import asyncio
import contextlib
import dataclasses
import hmac
import importlib.metadata
import logging
import os
import socket
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np
from aiohttp import web

from dadee_jax.api import read_classifier
from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import Count
from dadee_jax.exits.model import Model
from dadee_jax.run_folder.opening import opened
from dadee_jax.serving.batching import BATCH_TOKENS, WORKERS, Answer, RequestQueue
from dadee_jax.serving.metrics import TIMES, ServerMetrics
from dadee_jax.serving.protocol import Query, RefusedError, parse_query

_log = logging.getLogger(__name__)
_READ_SECONDS = 30  # A client that sends no faster loses its place.


@dataclasses.dataclass(frozen=True)
class Limits:
    max_concurrent_requests: Count
    max_client_batch_size: Count
    payload_limit: Count


def serve(
    run: str,
    stage: str | None,
    threshold: float | None,
    address: tuple[str, int],
    api_key: str | None,
    limits: Limits,
) -> None:
    """Binds first, to fail early, and listens only once the model is warm."""
    if api_key == "":
        raise InputError("The API key is empty. Give one, or unset DADEE_API_KEY and --api-key.")
    with _bound(*address) as listener:
        with opened(run) as (folder, inside):
            saved = read_classifier(folder, inside, stage)
        app = Server(saved, folder.path.name, threshold, api_key, limits).application()
        host, port = listener.getsockname()[:2]
        logging.getLogger("aiohttp.server").disabled = True  # It would quote a malformed request.
        web.run_app(
            app,
            sock=listener,
            backlog=2048,
            print=lambda _: _log.info("Serving %s on http://%s:%d", run, host, port),
            access_log=None,
            handler_cancellation=True,
        )


class Server:
    def __init__(
        self,
        saved: Model,
        name: str,
        threshold: float | None,
        api_key: str | None,
        limits: Limits,
    ) -> None:
        self._names, self._limits = saved.model_config.label_names, limits
        self._domains = saved.model_config.domains
        self._authorization = api_key and f"Bearer {api_key}".encode(errors="surrogateescape")
        self._metrics = ServerMetrics(saved.model_config.num_layers)
        self._queue = RequestQueue(saved, threshold, self._metrics)
        self._info, self._permits = _info(saved, name, limits), limits.max_concurrent_requests

    def application(self) -> web.Application:
        self._queue.warmup()
        app = web.Application(client_max_size=self._limits.payload_limit)
        app.add_routes(web.post(path, self._predict) for path in ("/predict", "/", "/invocations"))
        app.add_routes(web.get(path, self._health) for path in ("/health", "/", "/ping"))
        app.add_routes([web.get("/info", self._describe), web.get("/metrics", self._measures)])
        app.cleanup_ctx.append(self._working)
        return app

    async def _working(self, _: web.Application) -> AsyncIterator[None]:
        workers = [asyncio.create_task(self._queue.work()) for _ in range(WORKERS)]
        yield  # Until the last request has its answer.
        for worker in workers:
            worker.cancel()

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _measures(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), content_type="text/plain")

    async def _describe(self, request: web.Request) -> web.Response:
        return web.json_response(self._info) if self._admits(request) else web.Response(status=401)

    async def _predict(self, request: web.Request) -> web.Response:
        start, metrics = time.perf_counter(), self._metrics
        if not self._admits(request):
            return web.Response(status=401)
        try:
            with self._permitted(1):  # Before the body is read, so that memory has a limit too.
                most = self._limits.max_client_batch_size
                query = parse_query(await self._body(request), most, self._domains)
                method = "batch" if query.is_batch else "single"
                metrics.requests.labels(method).inc()
                with self._permitted(len(query.texts) - 1):
                    metrics.texts.inc(len(query.texts))
                    answer = await self._queue.answer(query)
        except RefusedError as error:
            metrics.failures.labels(error.kind.lower()).inc()
            body = {"error": str(error), "error_type": error.kind}
            return web.json_response(body, status=error.status)
        metrics.successes.labels(method).inc()
        seconds = time.perf_counter() - start, *answer.seconds
        self._record(answer, seconds)
        scores = self._scores(answer, query.raw_scores)
        headers = _headers(query, answer, seconds)
        return web.json_response(scores if query.is_batch else scores[0], headers=headers)

    def _admits(self, request: web.Request) -> bool:
        given = request.headers.get("Authorization", "").encode(errors="surrogateescape")
        return not self._authorization or hmac.compare_digest(given, self._authorization)

    @contextlib.contextmanager
    def _permitted(self, texts: int) -> Iterator[None]:
        if texts > self._permits:
            raise RefusedError("Overloaded", "Model is overloaded")
        self._permits -= texts
        try:
            yield
        finally:
            self._permits += texts

    async def _body(self, request: web.Request) -> bytes:
        limit = self._limits.payload_limit
        too_large = RefusedError("Validation", f"The body has more than {limit} bytes.", 413)
        if (request.content_length or 0) > limit:
            raise too_large
        if not request.content_type.endswith("json"):  # Or any web page could post here.
            raise RefusedError("Validation", "Expected `Content-Type: application/json`.", 415)
        try:
            return await asyncio.wait_for(request.read(), _READ_SECONDS)
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except TimeoutError:
            raise RefusedError("Validation", "The body came too slowly.", 408) from None

    def _scores(self, answer: Answer, is_raw: bool) -> list[list[dict[str, Any]]]:
        values = np.log(answer.probabilities.clip(1e-38)) if is_raw else answer.probabilities
        facts: list[dict[str, Any]] = [{"exit_layer": int(x)} for x in answer.exit_layers]
        if self._domains:
            for text, domain in zip(facts, answer.domains, strict=True):
                text["domain"] = self._domains[domain]
        return [
            [
                {"score": float(row[index]), "label": self._names[index], **text}
                for index in np.argsort(-row, kind="stable")
            ]
            for row, text in zip(values, facts, strict=True)
        ]

    def _record(self, answer: Answer, seconds: tuple[float, ...]) -> None:
        metrics = self._metrics
        metrics.answers.inc(len(answer.lengths))
        for unit in ("request", *["predict"] * len(answer.lengths)):
            for part, taken in zip(TIMES, seconds, strict=True):
                metrics.seconds[unit, part].observe(taken)
        for length, layer in zip(answer.lengths.tolist(), answer.exit_layers.tolist(), strict=True):
            metrics.lengths.observe(length)
            metrics.exits.observe(layer)


def _headers(query: Query, answer: Answer, seconds: tuple[float, ...]) -> dict[str, str]:
    parts = ("compute", "total", "tokenization", "queue", "inference")
    times = zip(parts, (seconds[0], *seconds), strict=True)
    return {
        "x-compute-type": "early-exit",
        "x-compute-characters": str(sum(len("".join(text)) for text in query.texts)),
        "x-compute-tokens": str(answer.lengths.sum()),
        **{f"x-{part}-time": str(int(1000 * taken)) for part, taken in times},
    }


def _info(saved: Model, name: str, limits: Limits) -> dict[str, Any]:
    config = saved.model_config
    labels = {
        "id2label": dict(enumerate(config.label_names)),
        "label2id": {label: index for index, label in enumerate(config.label_names)},
    }
    return {
        **dict.fromkeys(("model_id", "served_model_name"), name),
        **dict.fromkeys(("model_sha", "sha", "docker_label", "max_batch_requests")),
        "model_dtype": saved.dtype,
        "model_type": {"classifier": labels},
        "version": importlib.metadata.version("dadee_jax"),
        "max_concurrent_requests": limits.max_concurrent_requests,
        "max_client_batch_size": limits.max_client_batch_size,
        "max_input_length": config.max_length,
        "max_batch_tokens": BATCH_TOKENS,
        "tokenization_workers": WORKERS,
        "auto_truncate": True,
        "num_layers": config.num_layers,
        "domains": config.domains,
    }


@contextlib.contextmanager
def _bound(host: str, port: int) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        try:
            listener.bind((host, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on {host}:{port}: {error}") from error
        yield listener

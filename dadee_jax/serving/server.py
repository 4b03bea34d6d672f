"""Holds the routes, the limits on load, and the server's life from binding to SIGTERM."""

import asyncio
import contextlib
import dataclasses
import hmac
import importlib.metadata
import logging
import os
import signal
import socket
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np
from aiohttp import web

from dadee_jax.api import read_classifier
from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import Count
from dadee_jax.evaluation.answers import memberships
from dadee_jax.exits.model import Model
from dadee_jax.exits.promise import abstains, best_answers
from dadee_jax.run_folder.opening import opened
from dadee_jax.serving.batching import BATCH_TOKENS, WORKERS, Answer, RequestQueue
from dadee_jax.serving.metrics import TIMES, ServerMetrics
from dadee_jax.serving.protocol import Query, RefusedError, parse_query

_log = logging.getLogger(__name__)
_READ_SECONDS = 30  # A client that sends no faster loses its place.
_FEWEST_UPLOADS = 512  # At least so many bodies may be arriving at once.
# After SIGTERM, a request must begin within the first of these times, and end within the second.
_GRACE_SECONDS, _DRAIN_SECONDS = 2, 25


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
        raise InputError("The API key is empty. Give one, or unset it.")
    with _bound(*address) as listener:
        with opened(run) as (folder, inside):
            saved = read_classifier(folder, inside, stage)
        server = Server(saved, folder.path.name, threshold, api_key, limits)
        logging.getLogger("aiohttp.server").disabled = True  # It would quote a malformed request.
        asyncio.run(server.until_signalled(listener, run))


class Server:
    def __init__(
        self,
        saved: Model,
        name: str,
        threshold: float | None,
        api_key: str | None,
        limits: Limits,
    ) -> None:
        self._config, self._limits = saved.model_config, limits
        self._authorization = api_key and f"Bearer {api_key}".encode(errors="surrogateescape")
        self._metrics = ServerMetrics(saved, threshold is None)
        self._promise = saved.promise
        self._queue = RequestQueue(saved, threshold, self._metrics)
        self._info, self._permits = _info(saved, name, limits), limits.max_concurrent_requests
        self._uploads: list[asyncio.Timeout] = []  # These are their deadlines, oldest first.
        self._handling, self._stopping = 0, asyncio.Event()

    def application(self) -> web.Application:
        self._queue.warmup()
        app = web.Application(
            client_max_size=self._limits.payload_limit, middlewares=[self._counted]
        )
        app.add_routes(web.post(path, self._predict) for path in ("/predict", "/", "/invocations"))
        app.add_routes(web.get(path, self._health) for path in ("/health", "/", "/ping"))
        app.add_routes([web.get("/info", self._describe), web.get("/metrics", self._measures)])
        app.cleanup_ctx.append(self._working)
        return app

    async def until_signalled(self, listener: socket.socket, name: str) -> None:
        """Drains before it cleans up, since aiohttp then drops any bytes that still arrive."""
        app = self.application()
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        assert runner.server
        with contextlib.suppress(NotImplementedError):  # Windows has only KeyboardInterrupt.
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        await (site := web.SockSite(runner, listener, backlog=2048)).start()
        _log.info("Serving %s on http://%s:%d", name, *listener.getsockname()[:2])
        await self._stopping.wait()
        await site.stop()
        start = time.monotonic()
        while runner.server.connections:
            if time.monotonic() - start > (_DRAIN_SECONDS if self._handling else _GRACE_SECONDS):
                break
            await asyncio.sleep(0.02)
        await runner.cleanup()

    @web.middleware
    async def _counted(self, request: web.Request, handler: Any) -> web.StreamResponse:
        self._handling += 1
        try:
            response: web.StreamResponse = await handler(request)
        finally:
            self._handling -= 1
        if self._stopping.is_set():
            response.force_close()
        return response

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
        start, metrics, config = time.perf_counter(), self._metrics, self._config
        if not self._admits(request):
            return web.Response(status=401)
        try:
            most = self._limits.max_client_batch_size
            function, body = (
                "sigmoid" if config.multi_label else "softmax",
                await self._body(request),
            )
            query = parse_query(body, most, config.pairs, config.domains, function)
            method = "batch" if query.is_batch else "single"
            metrics.requests.labels(method).inc()
            with self._permitted(len(query.texts)):
                metrics.texts.inc(len(query.texts))
                answer = await self._queue.answer(query)
        except RefusedError as error:
            metrics.failures.labels(error.metric).inc()
            refusal = {"error": str(error), "error_type": error.kind}
            return web.json_response(refusal, status=error.status)
        metrics.successes.labels(method).inc()
        seconds = time.perf_counter() - start, *answer.seconds
        decided = best_answers(answer.probabilities, config, self._promise)
        chosen = memberships(decided, len(config.label_names))
        is_withheld = abstains(answer.probabilities, config, self._promise)
        chosen[is_withheld] = False
        self._record(answer, chosen, is_withheld, seconds)
        entries = self._scores(answer, chosen, query.raw_scores)
        for row in np.flatnonzero(is_withheld):  # Clients take the first entry as the answer.
            entries[row].insert(0, entries[row][0] | {"label": None})
        scores = [x[: query.top_k] for x in entries]
        headers = _headers(query, answer, seconds)
        return web.json_response(scores if query.is_nested else scores[0], headers=headers)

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

    @contextlib.contextmanager
    def _uploading(self, deadline: asyncio.Timeout) -> Iterator[None]:
        """The oldest upload makes way, so memory has a limit and stalled ones shut nobody out."""
        is_full = len(self._uploads) >= max(_FEWEST_UPLOADS, self._limits.max_concurrent_requests)
        if is_full and not (oldest := self._uploads.pop(0)).expired():
            oldest.reschedule(0)
        self._uploads.append(deadline)
        try:
            yield
        finally:
            if deadline in self._uploads:
                self._uploads.remove(deadline)

    async def _body(self, request: web.Request) -> bytes:
        limit = self._limits.payload_limit
        too_large = RefusedError("Validation", f"The body has more than {limit} bytes.", 413)
        if (request.content_length or 0) > limit:
            raise too_large
        if not request.content_type.endswith("json"):  # Or any web page could post here.
            raise RefusedError("Validation", "Expected `Content-Type: application/json`.", 415)
        try:
            async with asyncio.timeout(_READ_SECONDS) as deadline:
                with self._uploading(deadline):
                    return await request.read()
        except web.RequestPayloadError:
            raise RefusedError(
                "Validation", "The body is not encoded as its headers say.", 400
            ) from None
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except TimeoutError:
            raise RefusedError("Validation", "The body came too slowly.", 408) from None

    def _scores(self, answer: Answer, chosen: np.ndarray, is_raw: bool) -> list[list[Any]]:
        config, values = self._config, answer.probabilities
        if is_raw:
            values = np.log(values.clip(1e-38) / (1 - config.multi_label * values).clip(1e-7))

        def entry(row: int, index: int) -> dict[str, Any]:
            return {
                "score": float(values[row, index]),
                "label": config.label_names[index],
                "exit_layer": int(answer.exit_layers[row]),
                **({"domain": config.domains[answer.domains[row]]} if config.domains else {}),
                **({"chosen": bool(chosen[row, index])} if config.multi_label else {}),
            }

        orders = np.lexsort([-values, ~chosen])  # Clients take the first class as the answer.
        return [[entry(row, index) for index in order] for row, order in enumerate(orders)]

    def _record(
        self,
        answer: Answer,
        chosen: np.ndarray,
        is_withheld: np.ndarray,
        seconds: tuple[float, ...],
    ) -> None:
        metrics, names, space = self._metrics, self._config.label_names, self._config.label_space
        metrics.answers.inc(len(answer.lengths))
        for unit in ("request", *["predict"] * len(answer.lengths)):
            for part, taken in zip(TIMES, seconds, strict=True):
                metrics.seconds[unit, part].observe(taken)
        for length, layer in zip(answer.lengths.tolist(), answer.exit_layers.tolist(), strict=True):
            metrics.lengths.observe(length)
            metrics.exits.observe(layer)
        _, likeliest = memberships(space.answers(answer.probabilities), len(names)).nonzero()
        for index in likeliest:
            metrics.classes.labels(names[index]).inc()
        for value in space.confidence(answer.probabilities).tolist():
            metrics.confidences.observe(value)
        if self._promise:
            label = self._promise.label
            flagged = ~is_withheld if label is None else chosen[:, names.index(label)]
            metrics.flagged.inc(int(flagged.sum()))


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
        "max_input_length": config.most_tokens,
        "max_batch_tokens": BATCH_TOKENS,
        "tokenization_workers": WORKERS,
        "auto_truncate": True,
        "num_layers": config.num_layers,
        "multi_label": config.multi_label,
        "domains": config.domains,
        "promise": saved.promise and dataclasses.asdict(saved.promise),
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

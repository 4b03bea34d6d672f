"""Defines the server's counts and times, under text-embeddings-inference's names."""

import re

from prometheus_client import CollectorRegistry, Gauge, Histogram, generate_latest

_SECONDS = [15e-6 * 1.5**n for n in range(35)]
_SIZES = [2**n for n in range(20)]
TIMES = ("", "tokenization_", "queue_", "inference_")


class ServerMetrics:
    def __init__(self, num_layers: int) -> None:
        self._registry = registry = CollectorRegistry()

        def count(name: str, meaning: str, *labels: str) -> Gauge:
            # The library would add _total to a counter's name, so `page` corrects the type.
            return Gauge(f"te_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: list[float] | list[int]) -> Histogram:
            return Histogram(name, meaning, buckets=buckets, registry=registry)

        self.requests = count("request_count", "Requests that were understood", "method")
        self.successes = count("request_success", "Requests that were answered", "method")
        self.failures = count("request_failure", "Requests that were refused", "err")
        self.texts = count("predict_count", "Texts that were queued")
        self.answers = count("predict_success", "Texts that were answered")
        self.queue = count("queue_size", "Requests that wait for the model")
        self.seconds = {
            (unit, part): histogram(f"te_{unit}_{part}duration", "Seconds", _SECONDS)
            for unit in ("request", "predict")
            for part in TIMES
        }
        self.lengths = histogram("te_request_input_length", "Tokens of a text", _SIZES)
        self.batch_sizes = histogram("te_batch_next_size", "Texts of a batch", _SIZES)
        self.batch_tokens = histogram("te_batch_next_tokens", "Tokens of a batch", _SIZES)
        layers = [*range(num_layers + 1)]
        self.exits = histogram("dadee_exit_layer", "Layers that a text ran", layers)

    def page(self) -> bytes:
        page = generate_latest(self._registry)
        return re.sub(rb"(# TYPE te_\w+_(?:count|success|failure)) gauge", rb"\1 counter", page)

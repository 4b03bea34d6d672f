"""`dadee serve`, through real sockets on loopback."""

import asyncio
import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import softmax

import dadee_jax
from dadee_jax.api import read_classifier
from dadee_jax.cli import main
from dadee_jax.deploy.engine import OnnxEngine
from dadee_jax.run_folder.layout import RunFolder
from dadee_jax.serving.protocol import RefusedError, parse_query
from dadee_jax.serving.server import Limits, Server
from tests.test_onnx import TEXTS

LONG = "not " * 20 + "and " * 20


@contextlib.contextmanager
def serving(path, *flags):
    command = [sys.executable, "-m", "dadee_jax.cli", "serve", str(path), "--port=0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
        finally:
            process.kill()


def call(url, path, body=None, key="secret", **options):
    with requests.Session() as session:
        session.trust_env = False
        options = {
            "headers": {"Authorization": f"Bearer {key}"} | options.pop("headers", {})
        } | options
        is_post = body is not None or "data" in options
        return session.request(
            "POST" if is_post else "GET", url + path, json=body, timeout=60, **options
        )


@pytest.fixture(scope="module")
def url(quantized):
    with serving(quantized, "--api-key=secret", "--payload-limit=9000", "--threshold=0.99") as both:
        yield both[1]


def test_many_clients_each_get_their_own_answer(url, quantized):
    texts = [text for text in TEXTS if text]
    with ThreadPoolExecutor(16) as pool:
        found = [*pool.map(lambda text: call(url, "/predict", {"inputs": text}).json(), texts)]
    for scores, answer in zip(found, dadee_jax.load(quantized).predict(texts, 0.99), strict=True):
        best = {"score": answer.confidence, "label": answer.label, "exit_layer": answer.exit_layer}
        assert len(scores) == 2 and scores[0] == best
    assert call(url, "/", {"inputs": [[text] for text in texts[:32]]}).json() == found[:32]
    page = text_string_to_metric_families(call(url, "/metrics", key="").text)
    counts = {(x.name, *x.labels.values()): x.value for family in page for x in family.samples}
    assert counts["te_request_success", "single"] >= len(texts) and counts["te_queue_size",] == 0


def test_pairs_raw_scores_and_truncation(url):
    def scores(inputs, **fields):
        return [
            (x["label"], x["score"])
            for x in call(url, "/predict", {"inputs": inputs, **fields}).json()
        ]

    pair = call(url, "/predict", {"inputs": ["it is", "not"]})
    assert call(url, "/predict", {"inputs": [["a"], ["it is", "not"]]}).json()[1] == pair.json()
    assert pair.headers["x-compute-characters"] == "8" and scores(["not"]) == scores("not")
    raw = softmax([score for _, score in scores("it is", raw_scores=True)])
    np.testing.assert_allclose(raw, [score for _, score in scores("it is")], rtol=1e-4)
    assert (
        scores(LONG, truncation_direction="Left")
        == scores("and " * 14, truncation_direction="left")
        != scores(LONG)
    )


@pytest.mark.parametrize(
    ("body", "status", "kind"),
    [
        ({"inputs": ""}, 400, "Empty"),
        ({"inputs": [["a"], ["", ""]]}, 400, "Empty"),
        ({"inputs": []}, 422, "Validation"),
        ({"inputs": ["a", "b", "c"]}, 422, "Validation"),
        ({"inputs": [["a"]] * 33}, 422, "Validation"),
        ({"inputs": LONG, "truncate": False}, 422, "Validation"),
        ({"inputs": "a", "raw_scores": 1}, 422, "Validation"),
        ({"inputs": "a" * 9000}, 413, "Validation"),
    ],
)
def test_wrong_requests(url, body, status, kind):
    response = call(url, "/predict", body)
    assert (response.status_code, response.json()["error_type"]) == (status, kind)


def test_keys_health_info_and_bodies_that_are_not_json(url):
    statuses = [call(url, path, key="é").status_code for path in ("/health", "/metrics", "/info")]
    assert statuses == [200, 200, 401] and call(url, "/predict", {}, key="").status_code == 401
    info = call(url, "/info").json()
    assert info["model_type"]["classifier"]["id2label"] == {"0": "negative", "1": "positive"}
    assert (info["model_dtype"], info["max_input_length"]) == ("int8", 16)
    as_json = {"Content-Type": "application/json"}
    assert call(url, "/predict", data=b"{\xff", headers=as_json).status_code == 400
    assert call(url, "/predict", data=iter([b" " * 5000] * 2), headers=as_json).status_code == 413
    assert call(url, "/predict", data=b'{"inputs": "a"}').status_code == 415


_LEAVES = st.none() | st.booleans() | st.integers() | st.sampled_from(["", "a", "left", "\ud83d"])
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3), max_leaves=6)


@given(st.dictionaries(st.sampled_from(["truncate", "truncation_direction"]), _VALUES), _VALUES)
def test_any_body_gives_texts_or_is_refused(fields, inputs):
    try:
        query = parse_query(json.dumps({"inputs": inputs, **fields}).encode(), 2)
    except RefusedError as error:
        assert error.status in (400, 422)
    else:
        assert 1 <= len(query.texts) <= 2 and all("".join(x).encode() for x in query.texts)


def test_too_many_are_refused_at_once_and_a_failure_frees_its_places(quantized, monkeypatch):
    entered, go, run = threading.Event(), threading.Event(), OnnxEngine.run

    def stuck(*_):
        entered.set()
        go.wait(60)
        raise RuntimeError

    async def scenario():
        saved = read_classifier(RunFolder(quantized), (), None)
        app = Server(saved, "", None, None, Limits(3, 32, 9000)).application()
        async with TestClient(TestServer(app, host="127.0.0.1")) as client:

            async def status(texts):
                return (await client.post("/predict", json={"inputs": [["it"]] * texts})).status

            monkeypatch.setattr(OnnxEngine, "run", stuck)
            first = asyncio.create_task(status(2))
            await asyncio.to_thread(entered.wait, 60)
            refused = await status(2)
            monkeypatch.setattr(OnnxEngine, "run", run)
            go.set()
            return refused, await first, await status(3)

    assert asyncio.run(scenario()) == (429, 424, 200)


def test_a_run_is_served_to_the_end_on_sigterm_and_no_text_is_logged(probed, capsys):
    body = json.dumps({"inputs": [["private words " * 9]] * 32}).encode()
    head = "POST /predict HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    with serving(probed) as (process, url), contextlib.ExitStack() as stack:
        port = int(url.rpartition(":")[2])
        assert main(["serve", str(probed), f"--port={port}"]) == 2
        assert "Cannot listen" in capsys.readouterr().err
        bad, *clients = (
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(13)
        )
        bad.sendall(b"private words\r\n\r\n")
        for client in clients:
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        while 'te_request_count{method="batch"} 12.0' not in call(url, "/metrics").text:
            pass
        process.send_signal(signal.SIGTERM)
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}
        assert process.wait(60) == 0 and "private" not in process.stderr.read()

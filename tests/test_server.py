"""`dadee serve`, through real sockets on loopback."""

import asyncio
import contextlib
import gzip
import json
import os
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
from huggingface_hub import InferenceClient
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
from tests.helpers import probe_config
from tests.test_onnx import TEXTS

HEAD = "POST /predict HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
LONG = "not " * 20 + "and " * 20


@contextlib.contextmanager
def serving(path, *flags, python=sys.executable, **variables):
    command = [python, "-m", "dadee_jax.cli", "serve", str(path), *flags]
    environment = os.environ | {"PORT": "0"} | variables
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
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
def cutting(corpus, tmp_path_factory):
    """An export that cuts a text at 16 tokens. test_chunks.py serves one that reads it whole."""
    folder = tmp_path_factory.mktemp("cutting")
    dadee_jax.run(probe_config(corpus, {"model.truncation": "head_tail"}), folder / "run")
    assert main(["export", str(folder / "run"), str(folder / "onnx"), "--format", "onnx"]) == 0
    return folder / "onnx"


@pytest.fixture(scope="module")
def url(cutting):
    with serving(cutting, "--payload-limit=9000", "--threshold=0.99", API_KEY="secret") as both:
        yield both[1]


def test_many_clients_each_get_their_own_answer(url, cutting):
    texts = [text for text in TEXTS if text]
    with ThreadPoolExecutor(16) as pool:
        found = [*pool.map(lambda text: call(url, "/predict", {"inputs": text}).json(), texts)]
    for scores, answer in zip(found, dadee_jax.load(cutting).predict(texts, 0.99), strict=True):
        best = {"score": answer.confidence, "label": answer.label, "exit_layer": answer.exit_layer}
        assert len(scores) == 2 and scores[0] == best
    assert call(url, "/", {"inputs": [[text] for text in texts[:32]]}).json() == found[:32]
    page = text_string_to_metric_families(call(url, "/metrics", key="").text)
    counts = {(x.name, *x.labels.values()): x.value for family in page for x in family.samples}
    # This parser adds _total to the name of every counter.
    assert counts["te_request_success_total", "single"] >= len(texts)
    assert counts["te_queue_size",] == 0


@pytest.mark.parametrize("path", ["", "/predict"])
def test_hugging_faces_client_gets_every_class(url, path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    classify = InferenceClient(url + path, token="secret").text_classification
    expected = [(x["label"], x["score"]) for x in call(url, "/predict", {"inputs": "it"}).json()]
    assert [(x.label, x.score) for x in classify("it")] == expected and len(expected) == 2
    (best,) = classify("it", top_k=1, function_to_apply="none")
    assert (best.label, np.exp(best.score)) == pytest.approx(expected[0])


def test_raw_scores_and_truncation(url):
    def scores(inputs, **fields):
        return [
            (x["label"], x["score"])
            for x in call(url, "/predict", {"inputs": inputs, **fields}).json()
        ]

    assert call(url, "/predict", {"inputs": "it is"}).headers["x-compute-characters"] == "5"
    assert scores(["not"]) == scores("not")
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
        ({"inputs": " \t\n\u00a0"}, 400, "Empty"),
        ({"inputs": "\u200b"}, 400, "Empty"),
        ({"inputs": [["a"], ["\ufeff \u2060"]]}, 400, "Empty"),
        ({"inputs": "a", "parameters": {"top_k": 0}}, 422, "Validation"),
        ({"inputs": "a", "parameters": {"function_to_apply": "sigmoid"}}, 422, "Validation"),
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


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"inputs": ["private", "words"]}, ["pair", '[["a"], ["b"]]']),
        ({"inputs": [["a"], ["private", "words"]]}, ["pair"]),
        ({"inputs": "a", "private": 1}, ["`truncate`", "`parameters`"]),
        ({"inputs": "a", "parameters": {"private": 1}}, ["`top_k`"]),
    ],
)
def test_a_pair_or_an_unknown_field_is_refused_with_advice(url, body, words):
    response = call(url, "/predict", body)
    assert response.status_code == 422 and "private" not in response.text
    assert all(word in response.json()["error"] for word in words)


def test_a_model_of_pairs_takes_only_pairs():
    def texts(inputs):
        return parse_query(json.dumps({"inputs": inputs}).encode(), 2, True).texts

    assert texts(["a", "b"]) == texts([["a", "b"]]) == [("a", "b")]
    for inputs, message in (("a", "a pair"), ([["a"], ["b"]], "a pair"), (["a", " "], "empty")):
        with pytest.raises(RefusedError, match=message):
            texts(inputs)


def test_a_large_batch_is_counted_under_the_protocols_label(url):
    call(url, "/predict", {"inputs": [["a"]] * 33})
    assert 'te_request_failure{err="batch_size"}' in call(url, "/metrics").text


def test_a_body_that_is_falsely_marked_as_gzip_gets_the_protocols_error(url):
    body = b'{"inputs": "it"}'
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    assert call(url, "/predict", data=gzip.compress(body), headers=headers).status_code == 200
    for data in (body, iter([body]), gzip.compress(body)[:-12]):
        response = call(url, "/predict", data=data, headers=headers)
        assert (response.status_code, response.json()["error_type"]) == (400, "Validation")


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


_NAMES = st.sampled_from(["truncate", "truncation_direction", "parameters"])


@given(st.dictionaries(_NAMES, _VALUES), _VALUES)
def test_any_body_gives_texts_or_is_refused(fields, inputs):
    try:
        query = parse_query(json.dumps({"inputs": inputs, **fields}).encode(), 2, False)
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


def test_stalled_uploads_take_no_places_and_the_oldest_makes_way(quantized, monkeypatch):
    monkeypatch.setattr("dadee_jax.serving.server._FEWEST_UPLOADS", 1)

    async def scenario():
        saved = read_classifier(RunFolder(quantized), (), None)
        app = Server(saved, "", None, None, Limits(2, 32, 9000)).application()
        async with TestClient(TestServer(app, host="127.0.0.1")) as client:
            stalled = [await asyncio.open_connection("127.0.0.1", client.port) for _ in range(3)]
            for reader, writer in stalled:
                writer.write(f"{HEAD}Expect: 100-continue\r\nContent-Length: 9\r\n\r\n".encode())
                await reader.readuntil(b"\r\n\r\n")
            first = await stalled[0][0].read(12)
            response = await client.post("/predict", json={"inputs": [["it"], ["is"]]})
            for _, writer in stalled:
                writer.close()
            return first, response.status

    assert asyncio.run(asyncio.wait_for(scenario(), 20)) == (b"HTTP/1.1 408", 200)


def test_a_run_is_served_to_the_end_on_sigterm_and_no_text_is_logged(probed, capsys):
    body = json.dumps({"inputs": [["private words " * 9]] * 32}).encode()
    request = f"{HEAD}Content-Length: {len(body)}\r\n\r\n".encode() + body
    cuts = [20, -20, *[len(request)] * 10]  # Two requests are still arriving at the signal.
    with serving(probed) as (process, url), contextlib.ExitStack() as stack:
        port = int(url.rpartition(":")[2])
        assert main(["serve", str(probed), f"--port={port}"]) == 2
        assert "Cannot listen" in capsys.readouterr().err
        bad, *clients = (
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(13)
        )
        bad.sendall(b"private words\r\n\r\n")
        for client, cut in zip(clients, cuts, strict=True):
            client.sendall(request[:cut])
        while 'te_request_count{method="batch"} 10.0' not in call(url, "/metrics").text:
            pass
        process.send_signal(signal.SIGTERM)
        with contextlib.suppress(ConnectionError):
            while True:
                socket.create_connection(("127.0.0.1", port)).close()
        for client, cut in zip(clients[:2], cuts, strict=False):
            client.sendall(request[cut:])
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}
        for client in clients:
            client.close()
        assert process.wait(60) == 0 and "private" not in process.stderr.read()

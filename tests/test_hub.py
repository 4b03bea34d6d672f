"""Backbones by name, from a stand-in for the hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_api

from dadee_jax import InputError
from dadee_jax.models import pretrained
from dadee_jax.models.conventions import usual_pooling
from dadee_jax.settings import ModelSettings
from tests.helpers import TINY

FILES = {path.name: path.read_bytes() for path in Path(TINY).iterdir()}
OLD_CONFIG = json.dumps(json.loads(FILES["config.json"]) | {"num_hidden_layers": 1}).encode()
COMMITS = {"main": "a" * 40, "v1": "b" * 40}
TREES = {"a" * 40: FILES, "b" * 40: FILES | {"config.json": OLD_CONFIG}}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.answer(self.path.partition("?")[0].strip("/").split("/"))
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(self.server.outage or status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815

    def answer(self, parts):
        parts = parts[2:] if parts[0] == "api" else parts
        if parts[:2] != ["us", "tiny"]:
            return 404, {"X-Error-Code": "RepoNotFound"}, {}
        kind, revision, *name = parts[2:] or ["revision", "main"]
        if (commit := COMMITS.get(revision, revision)) not in TREES:
            return 404, {"X-Error-Code": "RevisionNotFound"}, {}
        files = TREES[commit]
        tags = {name: hashlib.sha1(x).hexdigest() for name, x in files.items()}
        if kind == "resolve":
            return 200, {"X-Repo-Commit": commit, "ETag": tags[name[0]]}, files[name[0]]
        if kind == "tree":
            facts = [{"path": x, "size": len(files[x]), "oid": tags[x]} for x in files]
            return 200, {}, [{"type": "file", **x} for x in facts]
        return 200, {}, {"id": "us/tiny", "sha": commit}

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.outage = [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


def load(name):
    architecture = pretrained.load_architecture(name)
    assert pretrained.load_tokenizer(name, architecture) and usual_pooling(name)
    return len(pretrained.load_encoder(name, architecture)) - 1


def test_a_cached_backbone_asks_nothing_and_a_revision_is_its_own(hub):
    names = [ModelSettings("us/tiny", revision=x).reference for x in (None, "v1")]
    assert [*map(load, names)] == [3, 1]
    hub.requests.clear()
    assert [*map(load, names)] == [3, 1] and hub.requests == []


@pytest.mark.parametrize("status", [429, 503, "refused"])
def test_a_hub_that_is_down_is_called_that_after_one_try(hub, status):
    hub.outage = status
    if status == "refused":
        hub.shutdown()
        hub.server_close()
    with pytest.raises(InputError, match=f"Cannot reach the Hugging Face hub .*{status}"):
        load("us/tiny")
    assert sum("us/tiny" in path for path in hub.requests) <= 1


@pytest.mark.parametrize(
    ("name", "message"),
    [("us/other", "no such model"), ("us/tiny@v2", "no revision 'v2'"), (f"{TINY}@v1", "a folder")],
)
def test_wrong_names(hub, name, message):
    with pytest.raises(InputError, match=message):
        load(name)


def test_a_folder_in_the_home(monkeypatch):
    monkeypatch.setenv("HOME", str(Path(TINY).parent))
    assert load("~/tiny-bert") == 3


@pytest.mark.parametrize(
    ("config", "file", "message"),
    [
        ({"tokenizer_class": "XLMRobertaTokenizer"}, "sentencepiece.bpe.model", "SentencePiece"),
        (
            {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"},
            "vocab.txt",
            "MeCab",
        ),
    ],
)
def test_tokenizers_that_need_more(tmp_path, config, file, message):
    shutil.copy(f"{TINY}/config.json", tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / file).write_text("[UNK]\na\n")
    with pytest.raises(InputError, match=message):
        load(str(tmp_path))

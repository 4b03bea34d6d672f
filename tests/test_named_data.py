import functools
import gzip
import hashlib
import http.server
import importlib.util
import threading
import zipfile

import pytest

from dadee_jax import InputError
from dadee_jax.data import catalogue
from dadee_jax.data.download import Remote
from dadee_jax.data.formats.tfds import offline_tfds
from dadee_jax.hierarchy.sites import find_sites
from dadee_jax.settings import CorpusSettings
from tests.helpers import read

AIRLINE = b"reviews,labels\nOn time.,1\nLost my bag.,0\n"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (served := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def publish(content):
            (served / "file").write_bytes(content)
            url = f"http://127.0.0.1:{server.server_port}/file"
            return Remote(url, hashlib.sha256(content).hexdigest())

        yield publish
        server.shutdown()


def test_a_missing_domain_is_downloaded_once(serve, tmp_path, monkeypatch):
    monkeypatch.setitem(catalogue.SENTIMENT, "airline/airline.csv", serve(AIRLINE))
    for _ in range(2):
        rows = read("sentiment:airline", data_dir=tmp_path)
        assert rows == [("On time.", "positive"), ("Lost my bag.", "negative")]
        serve(b"changed")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sha256": "0" * 64}, "wrong checksum"),
        ({"url": "http://127.0.0.1:1/x"}, "Cannot download"),
    ],
)
def test_a_failed_download_keeps_nothing_and_says_where_the_file_goes(
    serve, tmp_path, monkeypatch, change, message
):
    monkeypatch.setitem(
        catalogue.SENTIMENT, "airline/airline.csv", serve(AIRLINE)._replace(**change)
    )
    with pytest.raises(InputError, match=f"{message}.* {tmp_path}/sentiment/airline/airline.csv"):
        read("sentiment:airline", data_dir=tmp_path)
    assert not any((tmp_path / "sentiment/airline").iterdir())


def test_a_zip_gives_up_only_the_wanted_members(serve, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "rte.zip", "w") as archive:
        for name in ("train", "dev", "test"):
            archive.writestr(
                f"RTE/{name}.tsv", f"index\tsentence1\tsentence2\tlabel\n0\t{name}\tb\tentailment\n"
            )
    downloads = catalogue.PAIRS["rte"].downloads
    remote = serve((tmp_path / "rte.zip").read_bytes())._replace(
        members=downloads["original"].members
    )
    monkeypatch.setitem(downloads, "original", remote)
    assert read("pairs:rte/test", data_dir=tmp_path) == [("dev", "b", "entailment")]
    assert not (tmp_path / "pairs/original/RTE/test.tsv").exists()


@pytest.mark.parametrize(
    ("task", "content"),
    [
        ("mrpc", "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t1\t2\ta\tb\n0\t3\t4\tc\td\n"),
        ("qqp", "id\tquestion1\tquestion2\tis_duplicate\n0\ta\tb\t1\n1\tc\td\t0\n"),
        (
            "scitail",
            "Ice melts in the sun.\tIce can melt.\tentails\n"
            "Cats nap a lot.\tDogs can swim.\tneutral\n",
        ),
    ],
)
def test_pair_labels_are_mapped_by_meaning(tmp_path, task, content):
    path = tmp_path / "pairs" / f"{catalogue.PAIRS[task].train[0]}.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress(content.encode()))
    labels = [row[2] for row in read(f"pairs:{task}", data_dir=tmp_path)]
    assert labels == ["entailment", "not_entailment"]


def test_the_demo_domains_are_distinct_and_balanced():
    domains = [read(f"demo:{name}") for name in ("restaurants", "gadgets")]
    assert len({text for rows in domains for text, _ in rows}) == 640
    assert [sum(label == "positive" for _, label in rows) for rows in domains] == [160, 160]


@pytest.fixture(scope="module")
def tfds():
    pytest.importorskip("array_record", reason="It exists for Linux only.")
    tfds = offline_tfds()

    class ToyPairs(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["entails", "neutral"])
            features = {
                "premise": tfds.features.Text(),
                "hypothesis": tfds.features.Text(),
                "label": label,
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _manager):
            return {
                "train": self._generate_examples([0, 1] * 600),
                "test": self._generate_examples([-1]),
            }

        def _generate_examples(self, labels):
            for key, label in enumerate(labels):
                yield key, {"premise": f"café {key}", "hypothesis": "b", "label": label}

    class ToyPages(tfds.core.GeneratorBasedBuilder):
        """With C4's fields."""

        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {name: tfds.features.Text() for name in PAGE}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for key, site in enumerate(["www.a.com", "b.org", "a.com"]):
                yield key, PAGE | {"text": f"page {key}", "url": f"https://{site}/{key}"}

    return tfds


PAGE = {
    "content-length": "1970",
    "content-type": "text/plain",
    "text": "",
    "timestamp": "2019-04-25T12:57:54Z",
    "url": "",
}
TOY_PAIRS = {(f"café {key}", "b", ["entails", "neutral"][key % 2]) for key in range(1200)}


def test_a_tfds_set_is_prepared_and_read(tfds, tmp_path):
    assert set(read("tfds:toy_pairs", data_dir=tmp_path)) == TOY_PAIRS
    assert set(read(tmp_path / "tfds/toy_pairs/1.0.0")) == TOY_PAIRS
    assert read("tfds:toy_pairs:1.0.0@test", data_dir=tmp_path) == [("café 0", "b", None)]
    with pytest.raises(InputError, match="no split 'dev'"):
        read("tfds:toy_pairs@dev", data_dir=tmp_path)
    (tmp_path / "tfds/toy_pairs").rename(tmp_path / "tfds/sci_tail")
    assert ("café 0", "b", "entailment") in read("pairs:scitail", data_dir=tmp_path)


def test_a_tfds_set_of_web_pages_is_grouped_by_site(tfds, tmp_path):
    sites = find_sites(CorpusSettings("tfds:toy_pages"), str(tmp_path))
    assert sites.largest(1, besides=()) == ["a.com"]
    assert sorted(sites.documents({"a.com"})) == [("a.com", "page 0"), ("a.com", "page 2")]


def test_tfrecord_files_are_read_without_tensorflow(tfds, tmp_path):
    from array_record.python.array_record_module import ArrayRecordReader
    from tensorboardX.record_writer import RecordWriter

    read("tfds:toy_pairs", data_dir=tmp_path)
    folder = tmp_path / "tfds/toy_pairs/1.0.0"
    (shard,) = folder.glob("*train.array_record*")
    writer = RecordWriter(
        str(path := shard.with_name(shard.name.replace("array_record", "tfrecord")))
    )
    for record in ArrayRecordReader(str(shard)).read_all():
        writer.write(record)
    writer.close()
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    assert set(read("tfds:toy_pairs", data_dir=tmp_path)) == TOY_PAIRS
    path.write_bytes(b"")
    with pytest.raises(InputError, match="states 1,200 examples and holds 0"):
        read("tfds:toy_pairs", data_dir=tmp_path)


@pytest.mark.skipif(importlib.util.find_spec("tensorflow") is not None, reason="It would download.")
@pytest.mark.parametrize("name", ["imdb_reviews", "glue/rte", "snli", "multi_nli"])
def test_an_unprepared_set_names_the_extra(tfds, tmp_path, name):
    with pytest.raises(InputError, match=r"\[prepare\]"):
        read(f"tfds:{name}", data_dir=tmp_path)


def test_c4_is_not_prepared_here_but_downloaded(tfds, tmp_path):
    with pytest.raises(InputError, match=r"Apache Beam.*shards"):
        read("tfds:c4/en", data_dir=tmp_path)

"""Every row here is made up. Only the files' layouts are those of the public data sets."""

import csv
import functools
import http.server
import io
import json
import threading
import zipfile
from collections import Counter

import openpyxl
import pytest

from benchmarks.jobs import amazon, readers
from benchmarks.jobs.build import extra_reviews, job_folder
from benchmarks.jobs.catalogue import JOBS
from benchmarks.jobs.cleaning import sample
from dadee_jax import InputError
from dadee_jax.base import storage
from dadee_jax.data import catalogue
from dadee_jax.data.download import Remote
from dadee_jax.data.examples import Example

LONG_REVIEW = "The plot wanders for nine chapters & then stops without any warning at all"
COMMENTS = "COMMENT_ID,AUTHOR,DATE,CONTENT,CLASS\n"
ISSUES = "repo,created_at,label,title,body\n"
NO_REQUESTS = {
    f"nlupp/data/{domain}/fold{fold}.json": "[]"
    for domain in ("banking", "hotels")
    for fold in range(20)
}


def workbook(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


UPSTREAM = {
    readers.SMS: {
        "data/sms.tsv": 'ham\t"See you  at the pier\nspam\tWrite to win@prize.test now\r\n'
        "spam\tOk then\nham\tOK THEN\n"
    },
    readers.YOUTUBE: {
        "data_csv/01-9bZkp7q19f0.csv": COMMENTS + 'a,"Al","2013","Nice,\n""tune""",0\n',
        "data_csv/04-CevxZvSJLk8.csv": COMMENTS + "b,Bo,2014,ok then,0\n",
        "data_csv/07-KQ6zr6kCPj8.csv": COMMENTS + "c,Cy,,Visit my page<br />,1\n",
        "data_csv/09-pRpeEdMmmQ0.csv": COMMENTS + "d,Di,2015, ,0\ne,Ed,2015,Call 5550001234,1\n",
    },
    readers.YOUTUBE_REVISED: {"data_csv/08-uelHwf8o7_U.csv": COMMENTS + "f,Fy,2015,It&#39;s ok,0"},
    readers.CLINC: {
        "data/data_full.json": json.dumps(
            {
                "oos_val": [["who owns the moon", "oos"]],
                "val": [["which hour has struck", "time"]],
                "train": [["hail me a ride", "uber"], ["toss a florin", "flip_coin"]],
                "test": [["which day has dawned", "date"]],
            }
        )
    },
    readers.FEW_SHOT: {
        "Datasets/HWU64/train/seq.in": "douse the porch lamp\nbrew a mocha\n",
        "Datasets/HWU64/train/label": "iot_hue_lightoff\niot_coffee\n",
        "Datasets/HWU64/valid/seq.in": "rouse me at dawn\n",
        "Datasets/HWU64/valid/label": "alarm_set\n",
        "Datasets/HWU64/test/seq.in": "hail me a ride\nfetch a hansom\n",
        "Datasets/HWU64/test/label": "transport_taxi\ntransport_taxi\n",
        "Datasets/BANKING77/train_10/seq.in": "my card 12345678 melted\n",
        "Datasets/BANKING77/train_10/label": "card_not_working\n",
        "Datasets/BANKING77/test/seq.in": "no sign of my 40 ducats\n",
        "Datasets/BANKING77/test/label": "Refund_not_showing_up\n",
    },
    readers.TWEETEVAL: {
        "datasets/sentiment/val_text.txt": '"Rain\u2028again \nBus at nine \n',
        "datasets/sentiment/val_labels.txt": "0\n1\n",
        "datasets/sentiment/test_text.txt": "@user lovely\x85scones \n",
        "datasets/sentiment/test_labels.txt": "2\n",
        "datasets/offensive/train_text.txt": ".@USER you turnip \n@user good morning \n",
        "datasets/offensive/train_labels.txt": "1\n0\n",
    },
    readers.GOEMOTIONS: {
        "data/group/test.tsv": '"A ""fine"" hat"\t3\te1\nEh?\t0\te2\nSweet and sour\t1,3\te3\n'
        "A damp sock\t1\te4\nA shed\t2\te5\n",
        "data/ekman/train.tsv": "A wasp in my tea\t0,1,2\te6\nA shelf\t4\te7\n"
        "So long, old van\t3,4,5,6\te8\n",
    },
    readers.TOXICR: {
        "models/code-review-dataset-full.xlsx": workbook(
            [["message", "is_toxic"], ["@jo_b this is\nsludge", 1], [404, 0], [None, 0]]
        )
    },
    readers.PHRASEBANK: {
        "Sentences_75Agree.txt": "Myllylä sold more .@positive\r\nSold @ par .@neutral\r\n".encode(
            "latin-1"
        )
    },
    readers.SENTFIN: {
        "SEntFiN.csv": "S No.,Title,Decisions,Words\n"
        "1,Ola's mill sinks,{'Ola's mill': 'negative'},3\n"
        "2,\"Tin, jute rise\",\"{'Tin': 'positive', 'jute': 'positive'}\",3\n"
        "3,Tin up as jute falls,\"{'Tin': 'positive', 'jute': 'negative'}\",5"
    },
    readers.NLBSE: {
        "data/issues_train.csv": ISSUES
        + 'facebook/react,2023,bug,Blank page,"Steps:\r\n\r\nnone"\n'
        "bitcoin/bitcoin,2023,bug,Left out,Yes\n"
        f"opencv/opencv,2023,question,Long log,{'x' * 200_000}\n",
        "data/issues_test.csv": ISSUES + "microsoft/vscode,2023,feature,Teal tabs,\n"
        "tensorflow/tensorflow,2023,bug,Slow sum,cc @someone\n",
    },
    readers.XLM_T: {
        "data/sentiment/english/train_text.txt": "Cold soup\nA bench",
        "data/sentiment/english/train_labels.txt": "0\n1",
        "data/sentiment/english/test_text.txt": "Warm bread",
        "data/sentiment/english/test_labels.txt": "2",
        "data/sentiment/german/train_text.txt": "Öde Suppe",
        "data/sentiment/german/train_labels.txt": "0",
        "data/sentiment/german/test_text.txt": "Schönes Brot",
        "data/sentiment/german/test_labels.txt": "2",
    },
    readers.XED: {
        "AnnotatedData/en-annotated.tsv": '" Drop the oar !\t8, 1, 3, 4\nSoon , [PERSON] .\t2\n'
        "The ship is gone ?\t5, 6, 7\n"
    },
    readers.POLYAI: {
        **NO_REQUESTS,
        "nlupp/data/ontology.json": json.dumps(
            {
                "intents": {
                    "why": {"domain": ["general"]},
                    "refund": {"domain": ["banking", "hotels"]},
                    "card": {"domain": ["banking"]},
                    "spa": {"domain": ["hotels"]},
                }
            }
        ),
        "nlupp/data/banking/fold0.json": json.dumps(
            [{"text": "why no money back on my card", "intents": ["why", "card", "refund"]}]
        ),
        "nlupp/data/hotels/fold19.json": json.dumps(
            [{"text": "a mud bath", "intents": ["spa"]}, {"text": "two aunts", "slots": {}}]
        ),
    },
    readers.HINT3: {
        "dataset/v2/train/sofmattress_train.csv": "sentence,label\nGoose pillows?,PILLOWS\n",
        "dataset/v2/test/sofmattress_test.csv": "sentence,label\n5550001234,NO_NODES_DETECTED\n"
        "5550004321,NO_NODES_DETECTED\nShip to 123456?,CHECK_PINCODE",
        "dataset/v2/train/powerplay11_train.csv": "sentence,label,\nMy loot,WINNINGS,A note\n",
        "dataset/v2/test/powerplay11_test.csv": "sentence,label\nSing to me,NO_NODES_DETECTED\n",
    },
    readers.NLTK: {
        "packages/corpora/movie_reviews.zip": zipped(
            {
                "movie_reviews/README": "Not a review.",
                "movie_reviews/neg/": "",
                "movie_reviews/neg/cv000_1.txt": "too long . \ntoo loud . \n",
                "movie_reviews/pos/cv000_2.txt": "a small wonder . \n",
            }
        )
    },
    amazon.HATN: {
        "raw_data/books/review_negative": f"Aimless. {LONG_REVIEW.replace('&', '&amp;')}.\n"
        "Damp. It came  wet\nDamp. It came wet!\n",
        "raw_data/books/review_positive": "Five stars. A gem of a book\n"
        "Bright. Fine &quot;maps&quot;\n",
    },
}

EXPECTED = {
    "spam": (
        [
            ('"See you at the pier', "ham"),
            ("Write to name@example.com now", "spam"),
            ("Ok then", "spam"),
        ],
        [
            ('Nice, "tune"', "ham"),
            ("Visit my page<br />", "spam"),
            ("It&#39;s ok", "ham"),
            ("Call 5550001234", "spam"),
        ],
    ),
    "intent": (
        [
            ("hail me a ride", "taxi"),
            ("which hour has struck", "date_time"),
            ("which day has dawned", "date_time"),
        ],
        [
            ("douse the porch lamp", "smart_home"),
            ("rouse me at dawn", "alarm"),
            ("fetch a hansom", "taxi"),
        ],
    ),
    "sentiment3": (
        [
            ('"Rain again', "negative"),
            ("Bus at nine", "neutral"),
            ("@user lovely scones", "positive"),
        ],
        [('A "fine" hat', "positive"), ("A damp sock", "negative"), ("A shed", "neutral")],
    ),
    "toxic": (
        [(".@user you turnip", "toxic"), ("@user good morning", "fine")],
        [("@user this is sludge", "toxic"), ("404", "fine")],
    ),
    "finance": (
        [("Myllylä sold more .", "positive"), ("Sold @ par .", "neutral")],
        [("Ola's mill sinks", "negative"), ("Tin, jute rise", "positive")],
    ),
    "issues": (
        [("Blank page. Steps: none", "bug"), ("Teal tabs.", "feature")],
        [(f"Long log. {'x' * 8000}", "question"), ("Slow sum. cc @user", "bug")],
    ),
    "languages": (
        [("Cold soup", "negative"), ("A bench", "neutral"), ("Warm bread", "positive")],
        [("Öde Suppe", "negative"), ("Schönes Brot", "positive")],
    ),
    "emotions": (
        [
            ("A wasp in my tea", ["anger", "disgust", "fear"]),
            ("A shelf", []),
            ("So long, old van", ["joy", "sadness", "surprise"]),
        ],
        [
            ('" Drop the oar !', ["anger", "disgust", "fear"]),
            ("Soon , [PERSON] .", []),
            ("The ship is gone ?", ["joy", "sadness", "surprise"]),
        ],
    ),
    "requests": (
        [("why no money back on my card", ["refund", "why"])],
        [("a mud bath", []), ("two aunts", [])],
    ),
    "mattresses": (
        [("Goose pillows?", "PILLOWS")],
        [("0000000", "none"), ("Ship to 123456?", "CHECK_PINCODE")],
    ),
    "gaming": ([("My loot", "WINNINGS")], [("Sing to me", "none")]),
    "banking": (
        [("my card 0000000 melted", "card_not_working")],
        [("no sign of my 40 ducats", "Refund_not_showing_up")],
    ),
    "films": (
        [(LONG_REVIEW, "negative"), ("A gem of a book", "positive")],
        [("too long . too loud .", "negative"), ("a small wonder .", "positive")],
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    for repository, files in UPSTREAM.items():
        for name, content in files.items():
            path = served / repository.name / repository.commit / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


@pytest.fixture
def host(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return f"http://127.0.0.1:{server.server_port}"


@pytest.fixture
def data_dir(tmp_path):
    """It holds `sentiment:books`."""
    (books := tmp_path / "sentiment/books").mkdir(parents=True)
    for label, text in {"negative": LONG_REVIEW, "positive": "A gem of a book"}.items():
        review = f"<review>\n<review_text>\n{text}\n</review_text>\n</review>\n"
        (books / f"{label}.review").write_text(review)
    return tmp_path


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            return [(record["text"], record["labels"]) for record in map(json.loads, file)]
        assert file.readline() == "text,label\n"
        return [tuple(row) for row in csv.reader(file)]


@pytest.mark.parametrize("name", JOBS)
def test_a_job_is_built_from_its_sources_layouts(name, host, data_dir):
    folder = job_folder(name, data_dir, host)
    assert [folder] == [data_dir / "jobs" / name] == list(folder.parent.iterdir())
    suffix = "jsonl" if name in ("emotions", "requests") else "csv"
    paths = sorted(folder.iterdir())
    assert [path.name for path in paths] == [f"source.{suffix}", f"target.{suffix}"]
    assert [sorted(rows_of(path)) for path in paths] == [sorted(rows) for rows in EXPECTED[name]]


def test_extra_reviews_leave_out_repeats_and_the_named_sets_reviews(host, data_dir):
    folder = extra_reviews("books", data_dir, host)
    assert folder == data_dir / "amazon_extra/books"
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "negative.txt": "Damp. It came  wet\n",
        "positive.txt": "Bright. Fine &quot;maps&quot;\n",
    }


def test_a_sample_is_repeatable_and_mixed_from_its_start():
    rows = [Example(str(i), label="rare" if i < 500 else "usual") for i in range(1000)]
    assert sample(rows, 10) == sample(rows, None)[:10] != rows[:10]
    thinned = sample(rows, {"rare": 50, "usual": 450})
    assert thinned == sample(rows, {"rare": 50, "usual": 450})
    assert Counter(row.label for row in thinned) == {"rare": 50, "usual": 450}
    assert 15 < sum(row.label == "rare" for row in thinned[:250]) < 35


@pytest.mark.parametrize(("find", "path"), [(job_folder, "jobs"), (extra_reviews, "amazon_extra")])
def test_a_folder_that_exists_is_used_as_it_is_and_other_names_are_refused(
    find, path, host, tmp_path
):
    (prepared := tmp_path / path / "mine").mkdir(parents=True)
    assert find("mine", tmp_path, host) == prepared
    assert not any(prepared.iterdir())
    with pytest.raises(InputError, match=r"Unknown .* 'yours'"):
        find("yours", tmp_path, host)


def test_a_failed_download_names_the_address_and_leaves_nothing(host, data_dir, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(readers, "SENTFIN", readers.SENTFIN._replace(commit="gone"))
        with pytest.raises(InputError, match=f"{host}/pyRis/SEntFiN/gone/SEntFiN.csv.*--data-dir"):
            job_folder("finance", data_dir, host)
    assert not any((data_dir / "jobs").iterdir())
    assert len(rows_of(job_folder("finance", data_dir, host) / "target.csv")) == 2


def test_a_failed_download_of_the_named_set_gives_the_same_advice(host, data_dir, monkeypatch):
    (data_dir / "sentiment/books/positive.review").unlink()
    missing = Remote(f"{host}/gone", "0" * 64)
    monkeypatch.setitem(catalogue.SENTIMENT, "books/positive.review", missing)
    with pytest.raises(InputError, match=f"{host}/gone.*--data-dir"):
        extra_reviews("books", data_dir, host)
    assert not any((data_dir / "amazon_extra").iterdir())


def test_a_page_that_is_not_the_data_builds_nothing(host, data_dir, monkeypatch):
    monkeypatch.setattr("benchmarks.jobs.download.Downloads.content", lambda *_: b"<p>Log in</p>\n")
    for name in JOBS:
        with pytest.raises(InputError, match=r"not in the expected layout.*--data-dir"):
            job_folder(name, data_dir, host)
    assert not any((data_dir / "jobs").iterdir())


def test_the_folder_does_not_exist_until_it_is_whole(host, data_dir, monkeypatch):
    write_text = storage.write_text

    def stop_at_the_target(path, text):
        assert not (data_dir / "jobs/gaming").exists()  # A kill would skip any tidying up.
        if path.name == "target.csv":
            raise KeyboardInterrupt
        write_text(path, text)

    monkeypatch.setattr(storage, "write_text", stop_at_the_target)
    with pytest.raises(KeyboardInterrupt):
        job_folder("gaming", data_dir, host)
    assert not any((data_dir / "jobs").iterdir())

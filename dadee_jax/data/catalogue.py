"""Lists where the named data sets lie in `data_dir`, and where they come from."""

from pathlib import Path
from typing import NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.base.schema import suggest
from dadee_jax.data.download import Remote, fetch
from dadee_jax.data.formats.tfds import find_prepared

_AUTHORS = "https://raw.githubusercontent.com/Div290/DAdEE/54c1cf070911b25774cbbea41cfa58ef9355bbc6"
SENTIMENT = {
    file: Remote(f"{_AUTHORS}/data/{file}", sha256)
    for file, sha256 in {
        "airline/airline.csv": "6796d55ddc7eedb924300bcd4c67d1aed800b1f16cf3032b7a5b45e081b1b156",
        "books/negative.review": "4cd64715074b9a15587d69fe31d1f77b3baddec17dfbb0f35c558e3fddd63029",
        "books/positive.review": "a7322ce98f6d37c8ae6531c4efcc0503b691717b39c0e64cfbb321ac9cabaa55",
        "dvd/negative.review": "740259c8bbe6694ee350305c46f2777454803d00000f5d3402db7f282b4b5910",
        "dvd/positive.review": "a25877855d2a1cfcb5b1dc6ac1a9fd29517c089743e59a51ce8c8f17403c0ac9",
        "electronics/negative.review": (
            "e8ab164d5cdea3be914afed4cffc41706d56de29f832c78acb3cccd541de8021"
        ),
        "electronics/positive.review": (
            "e5b048ded874b6c97354e3ce683f8f106199a6b586e4d9e7632d2fe021f4263d"
        ),
        "imdb/imdb.csv": "72128cff598015dd500b1df4027354794872590087ff742751cb6008b4ab1fd9",
        "kitchen/negative.review": (
            "fc647f24f10e65e14d26f788185125c016451a45940252fa40aedfde51ed6902"
        ),
        "kitchen/positive.review": (
            "53044cb91876146aee00c7af3a35a99e310e06fa9d70700c31bd49cf4b5bbc93"
        ),
    }.items()
}


class PairTask(NamedTuple):
    """Files are under `pairs/`. The first that is there wins, and may be gzipped."""

    train: tuple[str, ...]
    test: tuple[str, ...]
    tfds: str
    downloads: dict[str, Remote]  # The keys are the destinations.
    labels: dict[str, str]  # They are mapped by meaning, so that a model can answer another task.


_YES, _NO = "entailment", "not_entailment"
_GLUE = "https://dl.fbaipublicfiles.com/glue/data"
_SENTEVAL = "https://dl.fbaipublicfiles.com/senteval/senteval_data"
_SCITAIL = "SciTailV1.1/tsv_format/scitail_1.0"


def _zipped(url: str, sha256: str, *members: str) -> dict[str, Remote]:
    return {"original": Remote(url, sha256, members)}


PAIRS = {
    "rte": PairTask(
        train=("original/RTE/train.tsv",),
        test=("original/RTE/dev.tsv",),
        tfds="glue/rte",
        downloads=_zipped(
            f"{_GLUE}/RTE.zip",
            "6bf86de103ecd335f3441bd43574d23fef87ecc695977a63b82d5efb206556ee",
            "RTE/train.tsv",
            "RTE/dev.tsv",
        ),
        labels={},
    ),
    "qqp": PairTask(
        train=("original/QQP/train.tsv", "converted/QQP/train.tsv"),
        test=("original/QQP/dev.tsv", "converted/QQP/heldout.tsv"),
        tfds="glue/qqp",
        downloads=_zipped(
            f"{_GLUE}/QQP.zip",
            "40e7c862c04eb26ee04b67fd900e76c45c6ba8e6d8fab4f8f1f8072a1a3fbae0",
            "QQP/train.tsv",
            "QQP/dev.tsv",
        ),
        labels={"1": _YES, "0": _NO, "duplicate": _YES, "not_duplicate": _NO},
    ),
    "mnli": PairTask(
        train=(
            "original/MNLI/train.tsv",
            "original/multinli_1.0/multinli_1.0_train.jsonl",
            "converted/MNLI/train.jsonl",
        ),
        test=(
            "original/MNLI/dev_matched.tsv",
            "original/multinli_1.0/multinli_1.0_dev_matched.jsonl",
            "converted/MNLI/dev_matched.jsonl",
        ),
        tfds="glue/mnli",
        downloads=_zipped(
            f"{_GLUE}/MNLI.zip",
            "e7c1d896d26ed6caf700110645df426cc2d8ebf02a5ab743d5a5c68ac1c83633",
            "MNLI/train.tsv",
            "MNLI/dev_matched.tsv",
        ),
        labels={},
    ),
    "snli": PairTask(
        train=(
            "original/snli_1.0/snli_1.0_train.jsonl",
            "original/snli_1.0/snli_1.0_train.txt",
            "original/SNLI/train.tsv",
            "converted/SNLI/train.jsonl",
        ),
        test=(
            "original/snli_1.0/snli_1.0_test.jsonl",
            "original/snli_1.0/snli_1.0_test.txt",
            "original/SNLI/test.tsv",
        ),
        tfds="snli",
        downloads=_zipped(
            "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
            "afb3d70a5af5d8de0d9d81e2637e0fb8c22d1235c2749d83125ca43dab0dbd3e",
            "snli_1.0/snli_1.0_train.txt",
            "snli_1.0/snli_1.0_test.txt",
        ),
        labels={},
    ),
    "mrpc": PairTask(
        train=("original/MRPC/train.tsv", "original/MRPC/msr_paraphrase_train.txt"),
        test=("original/MRPC/msr_paraphrase_test.txt", "original/MRPC/dev.tsv"),
        tfds="glue/mrpc",
        downloads={
            f"original/MRPC/{file}": Remote(f"{_SENTEVAL}/{file}", sha256)
            for file, sha256 in {
                "msr_paraphrase_train.txt": (
                    "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89"
                ),
                "msr_paraphrase_test.txt": (
                    "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784"
                ),
            }.items()
        },
        labels={"1": _YES, "0": _NO, "equivalent": _YES, "not_equivalent": _NO},
    ),
    "scitail": PairTask(
        # A copy without the training split lends its development split instead.
        train=(
            f"original/{_SCITAIL}_train.tsv",
            "converted/SciTail/scitail_1.0_train.tsv",
            "converted/SciTail/scitail_1.0_dev.tsv",
        ),
        test=(f"original/{_SCITAIL}_test.tsv", "converted/SciTail/scitail_1.0_test.tsv"),
        tfds="sci_tail",
        downloads=_zipped(
            "http://data.allenai.org.s3.amazonaws.com/downloads/SciTailV1.1.zip",
            "3fccd37350a94ca280b75998568df85fc2fc62843a3198d644fcbf858e6943d5",
            f"{_SCITAIL}_train.tsv",
            f"{_SCITAIL}_test.tsv",
        ),
        labels={"entails": _YES, "neutral": _NO},
    ),
}


class Located(NamedTuple):
    path: Path
    labels: dict[str, str]  # It maps the file's labels to ours.
    split: str = "train"  # Only a TFDS folder holds several.


def locate(kind: str, name: str, data_dir: Path) -> Located:
    """Finds `sentiment:NAME`, `pairs:NAME[/test]` or `demo:NAME`, and downloads what is missing."""
    if kind == "demo":
        files = {path.stem: path for path in sorted(Path(__file__).with_name("demo").glob("*.tsv"))}
        return Located(files[_known(kind, name, list(files))], {})
    if kind == "sentiment":
        return _sentiment(name, data_dir / "sentiment")
    task, _, split = name.partition("/")
    split = _known(f"pairs:{task} split", split or "train", ["train", "test"])
    return _pairs(PAIRS[_known(kind, task, list(PAIRS))], split, data_dir)


def _sentiment(domain: str, root: Path) -> Located:
    _known("sentiment", domain, sorted({file.partition("/")[0] for file in SENTIMENT}))
    files = [file for file in SENTIMENT if file.startswith(f"{domain}/")]
    for file in files:
        if not (root / file).exists():
            fetch(SENTIMENT[file], root / file)
    path = root / (files[0] if len(files) == 1 else domain)
    return Located(path, {"0": "negative", "1": "positive"})


def _pairs(task: PairTask, split: str, data_dir: Path) -> Located:
    root = data_dir / "pairs"

    def on_disk() -> Path | None:
        paths = (root / f"{file}{gz}" for file in getattr(task, split) for gz in ("", ".gz"))
        return next((path for path in paths if path.exists()), None)

    path = on_disk() or find_prepared(task.tfds, data_dir)
    if path is None:
        for destination, remote in task.downloads.items():
            if remote.members or not (root / destination).exists():
                fetch(remote, root / destination)
        path = on_disk()
    assert path is not None
    is_glue_test = split == "test" and task.tfds.startswith("glue/")
    return Located(path, task.labels, "held out" if is_glue_test else split)


def _known(kind: str, name: str, known: list[str]) -> str:
    if name not in known:
        raise InputError(f"Unknown {kind} data set {name!r}. {suggest(name, known)}")
    return name

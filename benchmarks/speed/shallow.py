"""Classifiers without a transformer, which learn from the labelled source alone."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from benchmarks.common import shuffled_examples, tfidf_model
from dadee_jax.data.tokens import uncut
from dadee_jax.run_folder.layout import RunFolder


class Tfidf:
    def __init__(self, source: str, data_dir: str) -> None:
        self._predict = self._fit(*shuffled_examples(source, data_dir))

    def prepare(self, texts: list[str]) -> None:
        self.bulk(texts)

    def bulk(self, texts: list[str]) -> list[tuple[str, int]]:
        return [(str(label), 0) for label in self._predict(texts)]

    def _fit(self, texts: list[str], labels: list[str]) -> Any:
        return tfidf_model().fit(texts, labels).predict


class FastText(Tfidf):
    """With the settings of its tutorial: 25 epochs at a rate of 1, and pairs of words."""

    def _fit(self, texts: list[str], labels: list[str]) -> Any:
        import fasttext

        def words(text: str) -> str:
            return " ".join(re.findall(r"\w+|\S", text.lower()))

        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.writelines(
                f"__label__{y} {words(x)}\n" for x, y in zip(texts, labels, strict=True)
            )
            file.flush()
            model = fasttext.train_supervised(file.name, epoch=25, lr=1, wordNgrams=2, thread=1)
        return lambda new: [
            x.removeprefix("__label__") for (x,) in model.predict([*map(words, new)])[0]
        ]


class Static(Tfidf):
    """Logistic regression on the mean of the word vectors in an export's backbone."""

    def __init__(self, source: str, data_dir: str, export: Path) -> None:
        folder, tensors = RunFolder(export), load_file(export / "model.safetensors")
        self._words = next(x for name, x in tensors.items() if "word_embeddings" in name)
        self._tokenizer = uncut(folder.read_tokenizer())
        super().__init__(source, data_dir)

    def _fit(self, texts: list[str], labels: list[str]) -> Any:
        from sklearn.linear_model import LogisticRegressionCV

        def means(some: list[str]) -> np.ndarray:
            tokens = self._tokenizer.encode(some)
            return np.stack([self._words[tokens[row]].mean(0) for row in range(len(some))])

        head = LogisticRegressionCV(Cs=np.logspace(0, 4, 5), max_iter=500).fit(means(texts), labels)
        return lambda new: head.predict(means(new))

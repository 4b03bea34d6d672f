import base64
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from benchmarks.common import RESULTS
from benchmarks.pages import __main__ as pages
from benchmarks.pages import sweep_blocks
from dadee_jax.base import storage
from dadee_jax.evaluation import distance
from dadee_jax.evaluation.intervals import perplexity_ratio
from dadee_jax.evaluation.ranking import auroc_change
from dadee_jax.reports.charts import Chart, images
from dadee_jax.reports.classifier_report import TargetAnswers, example_table, render_report
from dadee_jax.sweeps.records import read_records
from tests.helpers import ROOT, metrics, read

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("shift", [0, 1.5, 10])
def test_the_a_distance_of_two_gaussians_is_near_the_best_possible(shift):
    source, target = RANDOM.normal(size=(2, 3000, 4))
    expected = 2 * (1 - 2 * stats.norm.cdf(-shift / 2))
    found = distance.a_distance(source, target[:2000] + np.array([shift, 0, 0, 0]))
    assert found == pytest.approx(expected, abs=0.12)


def test_the_report_answers_first_shows_real_texts_and_fetches_nothing(corpus, finished):
    page = (finished / "report.html").read_text()
    assert re.search(r'class="answer"><p>Adaptation .* points of accuracy.*95% interval', page)
    assert sum(f"<td>{text}</td>" in page for text, _ in read(corpus / "target.csv")) >= 4
    assert page.count("<img") == page.count('src="data:') == 10 and "<script" not in page


def test_texts_and_names_stay_text(finished):
    nasty = '<script>"$x^$ & _\x07中'
    results = json.loads((finished / "results.json").read_text()) | {"label_names": [nasty, "_b"]}
    answers = TargetAnswers(*np.zeros((3, 1), int), np.ones(1, int), np.ones(1), None)
    examples = {"Texts": example_table([0], {0: nasty}, answers, [nasty])}
    page = render_report(results, metrics(finished), examples)
    assert "<script" not in page and page.count("&lt;script&gt;") == 4
    drawn = images([Chart("t", "x", "y", {nasty: ([1], [1]), "_b": ([1], [2])})])
    svg = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*?)"', drawn)[1]))
    assert {nasty.replace("\x07", " "), "_b"} <= {text.strip() for text in svg.itertext()}


def test_a_ratio_of_perplexities_and_its_interval():
    differences = RANDOM.normal(-0.1, 0.3, 5000)
    found, expected = (
        perplexity_ratio([differences]),
        stats.ttest_1samp(differences, 0).confidence_interval(),
    )
    assert [found["low"], found["high"]] == pytest.approx(np.exp(expected), rel=1e-4)
    two = perplexity_ratio([np.log([0.5, 0.5]), np.log([8.0])])
    assert (two["ratio"], two["wins"], two["low"]) == (pytest.approx(2), 1, None)


def test_the_page_names_the_baseline_even_where_its_first_pair_has_not_run():
    sweep = sweep_blocks.SWEEPS["every method"]
    records = read_records(storage.resolve(RESULTS / "cells"))
    first = sweep_blocks.planned(*sweep)[1][0]
    records.pop(first.key, None)
    assert f"Gain over {first.column} on held-out" in sweep_blocks.sweep_block(*sweep, records)


def test_the_results_page_is_built_from_the_result_files():
    folder = storage.resolve(RESULTS / "cells")
    records = read_records(folder)
    assert len(records) == len(list(folder.iterdir()))
    for page, text in pages.rebuilt_pages(records).items():
        assert text == page.read_text(encoding="utf-8")


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/**/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            headings = re.findall("^#+ (.+)", target.read_text(), re.M) if anchor else [""]
            slugs = {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}
            assert anchor in slugs, (page, file, anchor)


@pytest.mark.parametrize("classes", [2, 4])
def test_auroc_is_scikit_learns_and_its_interval_the_bootstraps(classes):
    draw = np.random.default_rng(0)
    labels = draw.integers(classes, size=600)
    before = (np.eye(classes)[labels] + draw.normal(size=(600, classes))).round(1)  # With ties.
    after = before + draw.normal(scale=0.5, size=before.shape)
    found, odds = auroc_change(before, after, labels), softmax(after, -1)
    expected = roc_auc_score(labels, odds[:, 1] if classes == 2 else odds, multi_class="ovr")
    assert found["final_layer"] == pytest.approx(expected)
    samples = draw.integers(600, size=(300, 600))
    spread = np.std([auroc_change(before[x], after[x], labels[x])["gain"]["mean"] for x in samples])
    assert found["gain"]["high"] - found["gain"]["mean"] == pytest.approx(1.96 * spread, rel=0.15)


def test_moving_the_line_between_two_classes_leaves_auroc_alone():
    labels, logits = np.arange(50) % 2, np.random.default_rng(0).normal(size=(50, 2))
    assert auroc_change(logits, logits + np.array([90, 0]), labels)["gain"]["high"] == 0
    assert auroc_change(logits, logits, 0 * labels) is None

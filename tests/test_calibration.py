import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

import dadee_jax
from dadee_jax import InputError, cli
from dadee_jax.data.corpus import read_corpus
from dadee_jax.exits import calibration
from dadee_jax.exits.calibration import CANDIDATES, calibrate, proves, within_tolerance
from dadee_jax.exits.rules import FULL_DEPTH, Threshold, answers_under
from dadee_jax.settings import ExitSettings, validate
from tests.helpers import REFERENCE, read, tiny_config, toy_rows, write_csv


@pytest.fixture(scope="module")
def pool():
    """Exits that grow surer and more alike with depth."""
    draw = np.random.default_rng(0)
    signal = draw.normal(size=(4000, 1, 3))
    return softmax(np.cumsum(signal + draw.normal(size=(4000, 6, 3)), axis=1), -1).astype("f4")


@pytest.mark.parametrize(
    ("tolerance", "fewest", "allowed"),
    [(0.01, 299, (0, 9)), (0.02, 149, (3, 22)), (0.05, 59, (12, 65))],
)
def test_the_texts_needed_and_the_changes_allowed(tolerance, fewest, allowed):
    assert calibration.texts_needed(tolerance) == fewest
    assert proves(0, fewest, tolerance) and not proves(0, fewest - 1, tolerance)
    for texts, most in zip((400, 1600), allowed, strict=True):
        assert proves(most, texts, tolerance) and not proves(most + 1, texts, tolerance)


@given(st.lists(st.integers(0, 20), min_size=len(CANDIDATES), max_size=len(CANDIDATES)))
def test_the_walk_stops_before_the_first_failure_even_if_later_ones_pass(counts):
    fails = [stats.binomtest(k, 400, 0.05, alternative="less").pvalue > 0.05 for k in counts[:30]]
    counts[30] = 20
    passed = [1.0, *CANDIDATES[: [*fails, True].index(True)]]
    assert within_tolerance(np.arange(400) < np.c_[counts], 0.05) == Threshold(passed[-1])


@pytest.mark.parametrize("texts", [100, 1000])
def test_the_tolerance_is_exceeded_no_more_often_than_promised(pool, texts):
    changed, draw = calibration.changes(pool), np.random.default_rng(1)
    truth = dict(zip(CANDIDATES, changed.mean(1), strict=True)) | {1.0: 0}
    drawn = (changed[:, draw.integers(len(pool), size=texts)] for _ in range(1000))
    rates = np.array([truth[within_tolerance(x, 0.05).confidence] for x in drawn])
    assert (rates > 0.05).sum() <= 66 and rates.mean() > 0.01


@pytest.mark.parametrize("speedup", [1, 2.5, 6])
def test_a_budget_takes_the_strictest_threshold_that_meets_it(pool, speedup):
    rule, record = calibrate(pool, "abc", ExitSettings(speedup=speedup))
    assert record["speedup"] >= speedup
    stricter = [t for t in (1.0, *CANDIDATES) if t > rule.confidence][-1:]
    assert all(6 / answers_under(Threshold(t), pool)[1].mean() < speedup for t in stricter)


@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_a_reserve_takes_the_strictest_threshold_that_keeps_that_much_of_the_saving(pool, kept):
    def saved(confidence):
        return 6 - answers_under(Threshold(confidence), pool)[1].mean()

    loosest, chosen = (
        calibrate(pool, "abc", ExitSettings(tolerance=0.05, saving_kept=x))[0].confidence
        for x in (1, kept)
    )
    assert chosen > loosest and saved(chosen) >= kept * saved(loosest)
    stricter = [t for t in (1.0, *CANDIDATES) if t > chosen][-1:]
    assert all(saved(t) < kept * saved(loosest) for t in stricter)


def test_a_rare_class_shows_in_its_own_row():
    probabilities = np.tile(np.float32([0.9, 0.1, 0]), (400, 2, 1))
    probabilities[:4, 1] = 0.1, 0.9, 0
    rule, record = calibrate(
        probabilities, ["common", "rare", "never"], ExitSettings(tolerance=0.05)
    )
    assert rule != FULL_DEPTH and record["disagreement"] == 0.01
    assert [row["disagreement"] for row in record["by_class"].values()] == [0, 1, None]


def test_a_run_calibrates_on_texts_that_nothing_else_saw(corpus, finished, tmp_path, caplog):
    changes = {"exit.tolerance": 0.3, "source.run": finished, "adapt.epochs": 1}
    config = tiny_config(corpus, changes)
    parts = {k: set(x.hashes) for k, x in read_corpus(validate(config)).parts().items()}
    held_out = parts.pop("target_calibration")
    assert held_out and not held_out & set.union(*parts.values())
    record = dadee_jax.run(config, tmp_path)["calibration"]
    assert record["texts"] == len(held_out) and record["speedup"] > 1
    assert "bounds disagreement, not error" in (tmp_path / "report.html").read_text()

    assert "exit.thresholds" not in caplog.text
    stricter = {"exit.tolerance": 0.05, "exit.thresholds": 0.6}
    strict = dadee_jax.run(tiny_config(corpus, changes | stricter), tmp_path, "exit")
    assert "exit.thresholds will not choose" in caplog.text
    assert "needs 59 calibration texts" in caplog.text
    assert strict["target"]["early_exit"]["speedup"] == 1
    with pytest.raises(InputError, match=r"kept for calibration.*--restart-from adapt"):
        dadee_jax.run(tiny_config(corpus, changes | {"exit.tolerance": None}), tmp_path, "exit")


def test_calibrate_leaves_out_trained_texts_and_writes_a_model(corpus, finished, tmp_path, capsys):
    new = list(toy_rows(80, "for on my with but was", 5))
    file = write_csv(tmp_path / "new.csv", new + read(corpus / "source.csv"))
    out = tmp_path / "out"
    assert cli.main(["calibrate", str(finished), str(file), "-o", str(out), "--speedup", "2"]) == 0
    assert "Left out 68 texts" in capsys.readouterr().err
    record, texts = json.loads((out / "calibration.json").read_text()), [x for x, _ in new]
    early, full = dadee_jax.load(out).predict(texts), dadee_jax.load(finished).predict(texts, False)
    assert (
        record["speedup"] == pytest.approx(3 / early.exit_layers.mean()) and record["speedup"] >= 2
    )
    assert record["disagreement"] == np.not_equal(early.labels, full.labels).mean()
    assert cli.main(["info", str(out)]) == 0 and "budget of 2x" in capsys.readouterr().out


def test_a_run_of_format_1_can_be_calibrated_with_a_warning(corpus, tmp_path, capsys):
    flags = [str(REFERENCE / "run-v1.zip"), str(corpus / "target.csv"), "-o", str(tmp_path)]
    assert cli.main(["calibrate", *flags, "--tolerance", "0.01"]) == 0
    out, err = capsys.readouterr()
    assert "needs 299 unlabelled texts" in out and "does not record" in err
    assert dadee_jax.load(tmp_path).exit_rule == FULL_DEPTH


@pytest.mark.parametrize(
    ("file", "flags", "message"),
    [
        ("target.csv", ["--tolerance", "5"], "--tolerance must be above 0 and below 1"),
        ("target.csv", ["--speedup", "4"], "--speedup can be at most 3"),
        ("target.csv", [], "--tolerance --speedup is required"),
        ("source.csv", ["--speedup", "2"], "trained on every text"),
    ],
)
def test_mistakes_in_calibrate(corpus, finished, tmp_path, capsys, file, flags, message):
    assert (
        cli.main(["calibrate", str(finished), str(corpus / file), "-o", str(tmp_path), *flags]) == 2
    )
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"exit.tolerance": 0.05, "exit.speedup": 2}, "not both"),
        ({"exit.tolerance": 0.05, "method": "dann"}, "trains only the last"),
    ],
)
def test_mistakes_in_the_config(corpus, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        dadee_jax.run(tiny_config(corpus, changes), tmp_path)

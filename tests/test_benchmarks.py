from collections import Counter

import pytest

from benchmarks.accuracy import guard
from dadee_jax.evaluation.intervals import gain_over_seeds
from dadee_jax.settings import DEFAULT_DATA_DIR


def test_one_set_given_as_target_and_test_shares_no_text_even_if_it_repeats_some(tmp_path):
    rows = [(f"text {i}", "good" if i % 2 else "bad") for i in range(400)]
    path = guard.write_rows(tmp_path / "texts.csv", rows + rows[:100])
    target, test = guard.target_and_test(path, path, DEFAULT_DATA_DIR, None)
    assert sorted(target + test) == sorted(rows)
    for half in guard.target_and_test(path, path, DEFAULT_DATA_DIR, "good"):
        counts = Counter(label for _, label in half)
        assert counts["bad"] == counts["good"] // 9 > 0


def test_the_margin_of_an_average_gain_adds_the_pairs_variances():
    gains = [{"mean": 1, "low": -2, "high": 4}, {"mean": 3, "low": -1, "high": 7}]
    assert gain_over_seeds([[x] for x in gains], [1, 1]) == pytest.approx(
        {"mean": 2, "low": -0.5, "high": 4.5}
    )

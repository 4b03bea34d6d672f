"""The arithmetic of the test of the paper, on made-up cells."""

import itertools

import numpy as np
import pytest
from scipy import stats

from benchmarks.pages import verdict_blocks
from benchmarks.verdict.claims import Interval, jackknife, verdict
from benchmarks.verdict.parts import PARTS
from dadee_jax.sweeps.plan import DomainPair, plan
from dadee_jax.sweeps.records import pack_bits


def pairs(domains):
    return [DomainPair(*pair, None) for pair in itertools.permutations(domains, 2)]


def test_where_only_the_source_matters_the_interval_is_students_over_the_sources():
    of_source = {"a": 1.0, "b": 2.5, "c": -0.5, "d": 4.0}
    found = jackknife({pair: of_source[pair.source] for pair in pairs(of_source)})
    expected = stats.ttest_1samp([*of_source.values()], 0).confidence_interval()
    assert found == pytest.approx((1.75, *expected))


def test_there_is_no_interval_while_one_domain_is_in_every_pair():
    assert jackknife({pair: 1.0 for pair in pairs("abc") if pair.source == "a"}) is None
    assert jackknife({}) is None


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(1, 3, "confirmed"), (0.5, 1.5, "real, but smaller"), (-1, 1, "refuted"), (-1, 3, "open")],
)
def test_a_verdict_compares_the_interval_with_zero_and_with_the_claim(low, high, expected):
    assert verdict(Interval((low + high) / 2, low, high), claimed=2) == expected


def calls_positive(share):
    """Of 200 texts, 60% are positive."""
    per_class = {"negative": {"support": 80}, "positive": {"support": 120}}
    return {"per_class": per_class, "predicted_shares": {"negative": 1 - share, "positive": share}}


def made_up(part):
    """Of 200 texts, DAdEE gets 162 right, its last layer 164, and any other model 160."""

    def record(method):
        counts = {"unadapted": 160, "final_layer": 160, "early_exit": 160}
        if method == "dadee":
            counts |= {"final_layer": 164, "early_exit": 162}
        auroc_gain = {"mean": 0.004, "low": 0.001, "high": 0.007}
        scored = {
            "texts": 200,
            "right": {way: pack_bits(np.arange(200) < count) for way, count in counts.items()},
            "speedup": 1.7,
            "auroc": {"unadapted": 0.9, "final_layer": 0.904, "gain": auroc_gain},
        }
        distance = {"unadapted": [2, 1.9], "adapted": [2, 1.85]}
        results = {
            "a_distance": distance,
            "target": {"unadapted": calls_positive(0.45), "final_layer": calls_positive(0.62)},
        }
        return {"results": results, "scored": {"held_out": scored}}

    return {cell.key: record(cell.column) for cell in plan(PARTS[part].config().to_dict())[1]}


def rows(table):
    return [[x.strip() for x in line.strip("|").split("|")] for line in table.splitlines()[2:]]


def lines(records):
    return {(x[0], x[1]): x[2:] for x in rows(verdict_blocks.claims_block(records))}


def test_a_claim_is_judged_only_once_all_its_pairs_have_run():
    records = made_up("amazon")
    found = lines(records)
    count, ours, _, judged = found["Adaptation gains", "MiniLM"]
    assert (count, ours, judged) == ("12 of 30", "+1.00 (+1.00 to +1.00)", "")
    # In Table 1, DAdEE's twelve Amazon columns add up to 1,056.0, and AAD's to 1,039.4.
    assert found["It beats adapting the last layer", "MiniLM"][2:] == ["+1.38", "real, but smaller"]

    found = lines(records | made_up("other-reviews"))
    assert found["Early exit gains accuracy", "MiniLM"][1::2] == [
        "-1.00 (-1.00 to -1.00)",
        "refuted",
    ]
    assert found["Early exit is faster", "MiniLM"][2:] == ["+0.61", "confirmed"]
    assert found["The domains come closer", "MiniLM"][3] == "real, but smaller"
    assert ("Adaptation gains", "BERT-base") not in found
    assert verdict_blocks.gains_plot(records).startswith(b"\x89PNG")


def test_a_pairs_line_has_each_method_that_ran_and_its_lean_from_the_true_shares():
    first, *others = rows(verdict_blocks.every_pair_block(made_up("amazon")))
    assert len(others) == 11
    assert first[:8] == ["books→dvd, MiniLM", "200", "80.0", "80.0", "80.0", "82.0", "81.0", ""]
    assert first[8:] == ["1.70", "90.0→90.4", "15→2", "1.90→1.85"]


def test_pairs_are_halved_by_the_lean_of_their_source_model():
    records = made_up("amazon")
    for record in [*records.values()][:18]:  # The cells of the first six pairs.
        record["results"]["target"]["unadapted"] = calls_positive(0.9)
        record["scored"]["held_out"]["auroc"]["gain"]["mean"] = 0.01
    assert rows(verdict_blocks.boundary_block(records)) == [
        ["the 6 that lean least", "15.0", "2.0", "2.0", "0.4"],
        ["the 6 that lean most", "30.0", "2.0", "2.0", "1.0"],
    ]


def test_a_task_of_sentence_pairs_has_a_line_once_both_its_cells_have_run():
    records = made_up("sentence-pairs")
    records.popitem()  # DAdEE's cell of the second task.
    (line,) = rows(verdict_blocks.pairs_block(records))
    assert line[:5] == ["mnli→snli", "200", "80.0", "80.0", "81.0"]
    assert line[5].startswith("+1.0 (")
    # Table 3 has 83.3 for DAdEE, and 80.5 for BERT.
    assert line[6:] == ["+2.8", "+0.4 (+0.1 to +0.7)", "1.70"]

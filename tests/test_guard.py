import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dadee_jax
from dadee_jax.analysis.summary import verdict
from dadee_jax.experiments import guard
from dadee_jax.training import loop
from tests.helpers import read, same, tiny_config, weights, write_csv

GUARDED = {"adapt.guard": True}


def candidate(step, positives, right=90):
    """Of 100 target texts the first `positives` are positive, and `right` of 100 source texts."""
    positive = np.where(np.arange(100) < positives, 0.8, 0.2)
    return guard.Candidate(step, np.arange(100) < right, np.stack([1 - positive, positive], 1))


def test_the_candidate_nearest_to_their_mean_wins():
    chosen, rows = guard.choose([candidate(0, 40), candidate(5, 46), candidate(10, 49)])
    assert chosen == 5 and [row["agreement"] for row in rows] == [0.94, 1, 0.97]
    assert [row["drift"] for row in rows] == pytest.approx([0, 0.06, 0.09])


def test_rejected_candidates_have_no_vote():
    faulty = [candidate(2, 45, right=80), candidate(3, 45, right=80), candidate(4, 60)]
    chosen, rows = guard.choose([candidate(0, 40), *faulty])
    assert [row["rejected_for"] for row in rows] == [None, "forgetting", "forgetting", "drift"]
    assert chosen == 0 and rows[0]["agreement"] == 1


def test_a_skewed_target_is_not_taken_for_a_fault():
    steps = [candidate(0, 90), candidate(1, 93, right=89), candidate(2, 95), candidate(3, 50)]
    chosen, rows = guard.choose(steps)
    assert chosen == 1 and [row["rejected_for"] for row in rows] == [None, None, None, "drift"]


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), min_size=1, max_size=5))
def test_the_choice_never_drifts_far_or_forgets_much(drawn):
    chosen = guard.choose([candidate(step, *x) for step, x in enumerate(drawn)])[0]
    assert abs(drawn[chosen][0] - drawn[0][0]) <= 10 and drawn[chosen][1] >= drawn[0][1] - 5


def test_a_ruinous_adaptation_is_undone(corpus, finished, tmp_path):
    ruinous = {"source.run": finished, "adapt.learning_rate": 0.5}
    results = dadee_jax.run(tiny_config(corpus, ruinous | GUARDED), tmp_path / "run")
    assert results["training"]["adapt"]["guard"][-1]["validation_accuracy"] < 0.7
    assert same(weights(tmp_path / "run"), weights(finished, "source"))
    assert "kept the unadapted model" in verdict(results)[1]
    assert "It rejected steps 3, 7, 10, 14" in (tmp_path / "run/report.html").read_text()
    assert not (tmp_path / "run/checkpoints/adapt/candidates").exists()


def test_a_resumed_run_keeps_the_chosen_step(corpus, finished, tmp_path, monkeypatch):
    """The choice is forced, since a tiny model's candidates all give the same answers."""
    choose, examine, save, seen = guard.choose, guard.examine, loop.Loop._save, {}

    def note_and_examine(context, validation, step, params):
        seen[step] = jax.device_get(params)
        return examine(context, validation, step, params)

    def save_and_stop(self, checkpoints):
        save(self, checkpoints)
        raise KeyboardInterrupt

    monkeypatch.setattr(guard, "examine", note_and_examine)
    monkeypatch.setattr(guard, "choose", lambda candidates: (3, choose(candidates)[1]))
    texts = [(text,) for text, _ in read(corpus / "target.csv")]
    unlabelled = write_csv(tmp_path / "texts.csv", texts, ["text"])
    config = tiny_config(corpus, GUARDED | {"source.run": finished, "target.path": unlabelled})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Loop, "_save", save_and_stop)  # After the first epoch, at step 7.
        dadee_jax.run(config, tmp_path / "run")
    assert "kept step 3 of 14" in verdict(dadee_jax.run(config, tmp_path / "run"))[1]
    assert [*seen] == [0, 3, 7, 10, 14]
    assert [step for step, x in seen.items() if same(x, weights(tmp_path / "run"))] == [3]
    assert same(seen[0], weights(finished, "source")) and same(seen[14], weights(finished))

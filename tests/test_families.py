"""Pairs that share a text count as one piece of evidence."""

import dataclasses

import numpy as np

from dadee_jax.data.families import families, is_first_of_family
from dadee_jax.training.regression import folds_of
from tests.helpers import table


def pairs(*halves):
    tokens = table(np.array([first + second for first, second in halves]))
    return dataclasses.replace(tokens, second_starts=np.array([len(x) for x, _ in halves]))


# A hundred queries, each with four candidates of its own.
SEARCHES = [([query, 1], [1000 + 4 * query + n]) for query in range(100) for n in range(4)]


def test_the_candidates_of_one_query_are_left_out_together():
    found = families(pairs(*SEARCHES))
    assert found.tolist() == [query for query in range(100) for _ in range(4)]
    by_query = folds_of(found).reshape(100, 4)
    assert (by_query == by_query[:, :1]).all() and len(np.unique(by_query)) > 1


def test_the_shared_text_may_be_the_second():
    swapped = [(second, first) for first, second in SEARCHES]
    assert families(pairs(*swapped)).tolist() == families(pairs(*SEARCHES)).tolist()


def test_single_texts_and_pairs_with_the_tasks_own_question_have_no_kin():
    assert families(table(np.array([[5, 6]] * 3))).tolist() == [0, 1, 2]
    one_question = [([7], [10 + n]) for n in range(50)]
    assert families(pairs(*one_question)).tolist() == [*range(50)]


def test_one_pair_of_each_family_is_evidence():
    assert np.flatnonzero(is_first_of_family(pairs(*SEARCHES))).tolist() == [*range(0, 400, 4)]

"""How the patterns and a sentence model's centroids are joined, on made-up scores and vectors."""

import numpy as np
import pytest

from hf_mcqa.pet.centroids import Centroids
from hf_mcqa.pet.committee import Committee
from hf_mcqa.pet.generations import Generation
from hf_mcqa.pet.members import Member
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.refining import Views
from hf_mcqa.tasks.pattern_text import Prompt

EVEN, SKEWED = [1 / 3] * 3, [0.8, 0.1, 0.1]


def convene(vector_signal, pattern_signal, shares=EVEN, labelled=6, pool=600):
    """A committee whose two views show the right label so clearly, and the right labels of each set."""
    rng = np.random.default_rng(0)
    truth = {"labelled": np.arange(labelled) % 3, "pool": rng.choice(3, pool, p=shares)}
    truth["validation"] = rng.choice(3, 600, p=shares)

    def view(signal, size):
        return {name: signal * np.eye(size)[own] + rng.normal(size=(len(own), size)) for name, own in truth.items()}

    vectors = {name: v / np.linalg.norm(v, axis=1, keepdims=True) for name, v in view(vector_signal, 40).items()}
    centroids = Centroids("", "abc", vectors | {"names": np.zeros((3, 40))}, truth["labelled"])
    biased = {name: scores + np.array([0, 9, 0]) for name, scores in view(pattern_signal, 3).items()}
    generation = Generation(0, [Member(Prompt("", (), None), biased)], [1.0])
    return Committee([generation], centroids, truth["labelled"], PetOptions()), truth


def accuracy(scores, labels):
    return (scores.argmax(-1) == labels).mean()


@pytest.mark.parametrize(("vector_signal", "pattern_signal"), [(8, 0), (0, 6)])
def test_it_follows_whoever_knows_and_is_not_misled_by_a_common_label(vector_signal, pattern_signal):
    committee, truth = convene(vector_signal, pattern_signal, SKEWED, labelled=30)
    assert committee.refinement is None
    assert committee.is_like_its_centroids() == (vector_signal > pattern_signal)
    assert accuracy(committee.logits("pool"), truth["pool"]) > 0.95


@pytest.mark.parametrize("shares", [EVEN, SKEWED])
@pytest.mark.parametrize("name", ["pool", "validation"])
def test_the_pool_mends_what_few_labels_get_wrong(shares, name):
    committee, truth = convene(2.5, 1.8, shares)
    before = accuracy(committee.mixed_logits(name), truth[name])
    assert accuracy(committee.logits(name), truth[name]) > before + 0.03


@pytest.mark.parametrize(("vector_signal", "pattern_signal"), [(3.5, 1.5), (2, 4)])
def test_the_final_model_is_of_the_kind_that_gives_the_refined_answers(vector_signal, pattern_signal):
    committee, _ = convene(vector_signal, pattern_signal)
    assert committee.refinement
    assert committee.is_like_its_centroids() == (vector_signal > pattern_signal)


def test_an_example_of_the_pool_is_no_part_of_the_centroids_that_score_it():
    refinement = convene(2.5, 1.8)[0].refinement
    first = refinement.pool.vectors[0]
    others = refinement.sums - np.outer(refinement._shares[0], first)
    assert refinement.cosines(refinement.pool)[0] == pytest.approx(others @ first / np.linalg.norm(others, axis=1))


def test_an_answer_does_not_depend_on_the_other_validation_examples():
    committee, _ = convene(2.5, 1.8)
    vectors, logits = (
        committee.centroids.vectors["validation"],
        committee.generations[0].members[0].scores["validation"],
    )
    together = committee.refinement.scores(Views(vectors, logits))
    assert committee.refinement.scores(Views(vectors[:1], logits[:1])) == pytest.approx(together[:1])


def test_a_small_pool_refines_nothing():
    committee, _ = convene(2.5, 1.8, pool=29)
    assert np.array_equal(committee.logits("pool"), committee.mixed_logits("pool"))

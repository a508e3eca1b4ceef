import numpy as np
import pytest
import torch

from surrogate.llm.evaluation import score_forecasts
from surrogate.llm.outcomes import LETTERS, Recalibration, binned, moments, outcome_of


def test_bins_hold_a_speed_up_and_give_it_back():
    assert [LETTERS[outcome_of(speed_up)] for speed_up in (None, 0.01, 0.97, 1, 1.03, 50)] == list("ABGHIM")
    probabilities = binned(0.05, 0.04, 0.1)
    assert (probabilities.sum(), probabilities[0]) == pytest.approx((1, 0.1))
    assert moments(probabilities) == pytest.approx((0.05, 0.04), abs=0.025)


def test_marks_by_hand():
    probabilities = np.zeros((5, len(LETTERS)))
    probabilities[:, 3], probabilities[:, 4] = [1, 0.8, 0.8, 0.6, 0.6], [0, 0.2, 0.2, 0.4, 0.4]
    scores = score_forecasts(probabilities, [3, 3, 4, 4, 9])
    assert (scores.accuracy_pct, scores.within_one_pct) == (40, 80)
    assert scores.calibration_error_pct == pytest.approx(100 * (0.6 + 1.2) / 5)
    assert scores.brier == pytest.approx((0 + 0.08 + 1.28 + 0.72 + 1.52) / 5)
    assert list(scores.risk_pct.values()) == pytest.approx([0, 0, 100 / 3, 50, 60])


def test_recalibration_doubts_a_model_that_is_sure_and_wrong():
    chance, sure = np.random.default_rng(0), np.eye(len(LETTERS))
    answers, truths = chance.integers(len(LETTERS), size=(2, 40))
    assert Recalibration.fit(list(zip(sure[answers], truths, strict=True))).apply(sure[5])[5] < 0.25
    assert Recalibration.fit(list(zip(sure[truths], truths, strict=True))).apply(sure[5])[5] > 0.9


def test_the_reward_is_proper_so_its_policy_learns_the_true_frequencies():
    from surrogate.llm.training import reinforced_loss

    torch.manual_seed(0)
    logits, outcomes = (
        torch.zeros(len(LETTERS), requires_grad=True),
        torch.tensor([0] * 2 + [4] * 5 + [9] * 3),
    )
    optimiser = torch.optim.Adam([logits], 0.05)
    for _ in range(400):
        optimiser.zero_grad()
        reinforced_loss(logits.expand(10, -1), outcomes).backward()
        optimiser.step()
    assert logits.softmax(0)[[0, 4, 9]].tolist() == pytest.approx([0.2, 0.5, 0.3], abs=0.08)

import numpy as np
import pytest

from surrogate.evaluation.scores import score
from surrogate.training.conformal import needed_widening, quantile


def test_tables_count_equally():
    truth = np.log([*range(1, 10), 5.0])
    middle = truth + np.log([*[1.1] * 9, 0.5])
    result = score(truth, np.column_stack([middle, middle - 0.2, middle + 0.2]), np.array([*[0] * 9, 1]))
    assert (result.error_pct, result.coverage_pct) == pytest.approx((30, 50))
    assert (result.tau, result.top1_pct, result.width) == pytest.approx((1, 0, np.exp(0.4)))


def test_a_quantile_follows_the_weights():
    assert quantile(np.array([3.0, 1.0, 2.0]), np.array([1.0, 8.0, 1.0]), 0.85) == 2


@pytest.mark.parametrize("seed", range(3))
def test_the_widening_restores_coverage(seed):
    errors, reaches = np.random.default_rng(seed).normal(0, 0.3, 2000), np.full((2000, 2), 0.2)
    widening = needed_widening(errors, reaches, 0.5, np.ones(2000))
    assert np.mean(np.abs(errors) <= np.hypot(0.2, 0.5 * widening)) == pytest.approx(0.9, abs=0.002)

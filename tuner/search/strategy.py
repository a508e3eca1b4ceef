"""The settings of one search: what it believes before it measures, and what its time and budget are worth."""

import math
from dataclasses import dataclass, field

from surrogate.model.gaussian_process import Prior

MIN_ANALYSIS_S = 3.0
USUAL_BUDGET = 50
"""A smaller budget makes a search no less patient than this one does."""
MEASUREMENTS_PER_PATIENT_S = 10
"""A search gets one second of patience for this many measurements of its budget."""
USUAL_CORES = 12
"""With fewer cores, compiles take longer, and a search is more patient in proportion."""
_MAX_EXPONENT = 20


@dataclass(frozen=True)
class Strategy:
    """The settings of a search. The defaults never hurry, as a replay must not depend on the clock."""

    prior: Prior = field(default_factory=Prior)
    least_gain: float = 0.002
    """The search stops once all other candidates together are expected to take less off the log cost."""
    budget_value_s: float = 15.0
    """The seconds that the remaining budget is worth, so that a scarce measurement waits for compiles."""
    patience_s: float = math.inf
    """The gain that a compile must promise grows e-fold with each such time spent not measuring."""

    @staticmethod
    def within(patience: float, budget: int, cores: int) -> "Strategy":
        """Return the strategy of a live search. `patience` is 1 for a launch that is alone in its script.

        With that patience, a budget of 50 and 12 cores or more, `patience_s` is 5.
        """
        on_many_cores_s = patience * max(budget, USUAL_BUDGET) / MEASUREMENTS_PER_PATIENT_S
        return Strategy(patience_s=on_many_cores_s * max(1, USUAL_CORES / cores))

    @property
    def analysis_s(self) -> float:
        """How long the search waits for its first candidates. A huge unrolled one is then left out."""
        return max(self.patience_s, MIN_ANALYSIS_S)

    def impatience(self, waiting_s: float) -> float:
        """Return the factor on the gain that justifies a compile, after `waiting_s` of not measuring."""
        return math.exp(min(waiting_s / self.patience_s, _MAX_EXPONENT))

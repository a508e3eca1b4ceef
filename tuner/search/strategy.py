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
RUNNERS_UP_PATIENCE = 0.1
LIVE_SPARE_SHARE = 0.5
"""The other half is left to the transformations, and to other launches."""
_MAX_EXPONENT = 20


@dataclass(frozen=True)
class Strategy:
    """The settings of a search.

    The defaults never hurry, since a run on a table of times must repeat exactly.
    """

    prior: Prior = field(default_factory=Prior)
    least_gain: float = 0.002
    """The search stops once all untried candidates together are expected to gain less than this share."""
    budget_value_s: float = 15.0
    """The price of all the measurements that are left, in seconds.

    Candidates are ranked by gain over cost. The fewer measurements are left, the dearer each is, and so the
    more readily the search waits for a better candidate to compile.
    """
    patience_s: float = math.inf
    """After this long without a measurement, a compile must promise e times as much. That keeps growing."""
    spare_share: float = 1.0
    """The share of a settled search's unspent budget that may go to its runners-up."""

    @staticmethod
    def live(patience: float, budget: int, cores: float) -> "Strategy":
        """Return the strategy of a live search. `patience` is 1 for a launch that is alone in its script.

        With that patience, a budget of 50 and 12 cores or more, `patience_s` is 5.
        """
        on_many_cores_s = patience * max(budget, USUAL_BUDGET) / MEASUREMENTS_PER_PATIENT_S
        patience_s = on_many_cores_s * max(1, USUAL_CORES / cores)
        return Strategy(patience_s=patience_s, spare_share=LIVE_SPARE_SHARE)

    @property
    def runners_up_s(self) -> float:
        """The time that a settled search spends on its runners-up."""
        return RUNNERS_UP_PATIENCE * self.patience_s

    @property
    def analysis_s(self) -> float:
        """The time for which the first candidates' analyses are awaited.

        One that takes longer is left out.
        """
        return max(self.patience_s, MIN_ANALYSIS_S)

    def impatience(self, waiting_s: float) -> float:
        """Return the factor on the gain that justifies a compile, after `waiting_s` of not measuring."""
        return math.exp(min(waiting_s / self.patience_s, _MAX_EXPONENT))

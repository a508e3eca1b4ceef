"""What a search believes before it measures, and what its time and its budget are worth."""

import math
from dataclasses import dataclass, field

from surrogate.model.gaussian_process import Prior

MIN_ANALYSIS_S = 3.0


@dataclass(frozen=True)
class Strategy:
    prior: Prior = field(default_factory=Prior)
    least_gain: float = 0.002
    """The search stops once all other candidates together are expected to gain less."""
    budget_value_s: float = 15.0
    """The seconds that the remaining budget is worth, so that a scarce measurement waits for compiles."""
    patience_s: float = math.inf
    """Each time that this much is spent on anything but measuring, compiling on takes e times the gain."""

    @staticmethod
    def within(patience: float, budget: int, cores: int) -> "Strategy":
        """For a live search. With a `patience` of 1, a budget of 50 and 12 cores or more, it is 5 s."""
        return Strategy(patience_s=patience * max(budget, 50) / 10 * max(1, 12 / cores))

    @property
    def analysis_s(self) -> float:
        """How long the search waits for its first candidates. A huge unrolled one is then left out."""
        return max(self.patience_s, MIN_ANALYSIS_S)

    def impatience(self, waiting_s: float) -> float:
        """What the gain that justifies a compile is multiplied by."""
        return math.exp(min(waiting_s / self.patience_s, 20))

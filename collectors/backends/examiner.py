"""Gathers, in a compiler's process, the evidence on whether two tilings of a launch compute the same.

A `Judge` emulates a baseline tiling, and compares candidates with it. This file keeps the judges, and turns
the failures of compiling or emulating into answers.
"""

from collections.abc import Callable, Hashable

from collectors.records.config import Config, config_key
from collectors.runtime.failures import CandidateFailed
from perfmodel.equivalence.emulated import EmulatedLaunch
from perfmodel.equivalence.evidence import Evidence, Hazards, unknown
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.judge import CANNOT_FOLLOW, Judge

KEPT_JUDGES = 4

Emulate = Callable[[Config], EmulatedLaunch]
"""Gives a tiling of one launch. It raises CandidateFailed if the compiler refuses the tiling."""


class Examiner:
    """A cache of the judges of recent baselines, since choosing a baseline's telling inputs takes time.

    In each method, `launch` is anything that tells one launch from the others.
    """

    def __init__(self) -> None:
        self._judges: dict[Hashable, Judge] = {}

    def evidence(
        self, launch: Hashable, emulate: Emulate, tiling: Config, against: Config, declared: bool = False
    ) -> Evidence:
        """Compare `tiling` with the tiling `against`. `declared` values may select other code."""
        try:
            judge = self.judge(launch, emulate, against)
            candidate = judge.baseline if tiling == against else emulate(tiling)
        except CandidateFailed as failure:
            return unknown(f"does not compile ({failure})")
        except CANNOT_FOLLOW as error:
            return unknown(f"cannot be followed on the CPU ({error})")
        return judge.evidence(candidate, compares_structure=not declared)

    def challenge(self, launch: Hashable, emulate: Emulate) -> Challenge:
        """Return the inputs on which a GPU is to compare what the CPU could not settle."""
        try:
            return self.judge(launch, emulate, {}).challenge()
        except (CandidateFailed, *CANNOT_FOLLOW):
            return Challenge()

    def hazards(self, launch: Hashable, emulate: Emulate, tiling: Config) -> Hazards:
        """Return what a tiling risks by itself. Nothing is known of one that cannot be followed."""
        try:
            return self.judge(launch, emulate, tiling).hazards()
        except (CandidateFailed, *CANNOT_FOLLOW):
            return Hazards()

    def judge(self, launch: Hashable, emulate: Emulate, baseline: Config) -> Judge:
        """Return the judge of a baseline, and forget the judge that has gone unused the longest."""
        key = launch, config_key(baseline)
        judge = self._judges.pop(key, None) or Judge(emulate(baseline))
        self._judges[key] = judge
        if len(self._judges) > KEPT_JUDGES:
            del self._judges[next(iter(self._judges))]
        return judge

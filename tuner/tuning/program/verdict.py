"""The last test of a run's winners: the whole program is timed without them and with them.

A kernel that is faster by itself may be no faster in its program, where caches are warm and other data come.
And a program that waits for its host can lose more to serving than its kernels gain. So the winners and the
rules of such kernels are withdrawn from the store, and the program is timed again with what is left.
"""

import math
import time
from collections.abc import Sequence

from collectors.records.timeline import Timeline
from tuner.results import ProgramResult
from tuner.tuning.context import RunContext
from tuner.tuning.job import TunedJob
from tuner.tuning.launch_store import rule_key
from tuner.tuning.program.comparison import MAX_LOSS, MAX_RUNS, BeforeAndAfter
from tuner.tuning.program.profile import ProgramProfile
from tuner.tuning.program.steady_state import comparable_states
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned

REPEATS_S = 20.0
"""Runs are repeated for a steadier figure while they have taken less than this."""
AUTOTUNING_SHARE = 0.001
"""A winner that spares autotuning may be slower by `MAX_LOSS`, or by this share of the program."""
NEGLIGIBLE_SHARE = 0.003
"""The program is not timed again for the withdrawal of kernels that change its time by less than this."""
CLEAR_SAVING_US = 10.0
"""A winner that saves this much of each call is sure to repay what serving it costs the host."""

_FAILS = "the script has a failure only with the winners ({failure})"
_SLOWS_PROGRAM = "the program was {loss:.0%} slower with it, host time included"
_SAVES_TOO_LITTLE = "the program waits for its host, and all winners together would save under 1% of its time"
_NO_FASTER = "it was no faster in the program ({before_us:.1f} us a call without it, and {after_us:.1f} with)"
_MAY_LOSE_TO_LIST = "its autotuner lists others that may be faster, and that the budget did not reach"
_CONTENDED = "another process was using the GPU"
_OTHER_WORK = "it does other work on each run"


class _Incomparable(Exception):
    """The program cannot be timed. The text says why, and follows the word "because"."""


class _FailsWhenServed(Exception):
    """The script's own checks, which pass without the winners, fail with them. The text is the failure."""


def judge_in_program(
    tuned_jobs: Sequence[TunedJob], rules: Sequence[Rule], context: RunContext
) -> tuple[ProgramResult | None, tuple[Rule, ...]]:
    """Time the program before and after, and withdraw what does not help. Also return the rules that stay."""
    if not context.profile:
        return None, tuple(rules)
    context.device_factory.close()  # The program may need all of the GPU's memory, and all the cores.
    context.capture.compiler.abandon_all()
    judge = _Judge(context.profile, tuned_jobs, rules, context)
    result = judge.verdict()
    return result, tuple(rule for rule in rules if rule.kernel not in result.withdrawn)


class _Judge:
    """The runs of one program so far, and the kernels whose results have been withdrawn."""

    def __init__(
        self,
        profile: ProgramProfile,
        tuned_jobs: Sequence[TunedJob],
        rules: Sequence[Rule],
        context: RunContext,
    ) -> None:
        self._profile = profile
        self._tuned_jobs = tuned_jobs
        self._context = context
        self._repeats_end = min(context.deadline, time.monotonic() + REPEATS_S)
        self._befores = [profile.timeline]
        self._winners = [tuned.winner for tuned in tuned_jobs if tuned.winner]
        useful_winners = [winner for winner in self._winners if winner.is_worth_serving]
        self._served = {winner.kernel for winner in useful_winners} | {rule.kernel for rule in rules}
        """The kernels and host functions that serving would change."""
        self._withdrawn: dict[str, str] = {}

    def verdict(self) -> ProgramResult:
        comparison = None
        untimed_because = ""
        try:
            comparison = self._withdraw_until_faster()
        except _Incomparable as reason:
            untimed_because = str(reason)
            provisional = [
                tuned.launch.kernel
                for tuned in self._tuned_jobs
                if tuned.choice and tuned.choice.is_provisional
            ]
            self._withdraw(dict.fromkeys(provisional, _MAY_LOSE_TO_LIST))
        except _FailsWhenServed as failure:
            self._withdraw(dict.fromkeys(self._served, _FAILS.format(failure=failure)))
        gains = comparison.kernel_gains if comparison else {}
        speedup = comparison.speedup if comparison else 1.0
        return ProgramResult(
            profile=self._profile.summary,
            speedup=None if untimed_because else speedup,
            runs=len(comparison.afters) if comparison else 0,
            kernel_gains={kernel: gain for kernel, gain in gains.items() if kernel in self._served},
            withdrawn=self._withdrawn,
            untimed_because=untimed_because,
        )

    def _withdraw_until_faster(self) -> BeforeAndAfter | None:
        """Return the comparison of the winners that stay, or None if none does."""
        if self._saves_too_little_to_show():
            self._withdraw(dict.fromkeys(self._served, _SAVES_TOO_LITTLE))
        while self._served:
            comparison = self._compare()
            losers = self._no_faster_in_program(comparison)
            if comparison.is_slower and not losers:
                self._withdraw(self._costlier_than_they_save(comparison))
                continue
            self._withdraw(losers)
            is_settled = not comparison.is_slower and comparison.share_changed_by(losers) < NEGLIGIBLE_SHARE
            if is_settled and self._served:
                return comparison
        return None

    def _saves_too_little_to_show(self) -> bool:
        """Return whether the winners' savings would drown in the noise of a program that waits for its host.

        A winner that spares autotuning saves more than its kernel's time, and so is always put to the test.
        """
        steady = self._profile.steady
        if not steady.is_host_bound or any(winner.kind == "autotuner" for winner in self._winners):
            return False
        saving_us = 0.0
        for tuned in self._tuned_jobs:
            if tuned.winner and tuned.winner.baseline_us:
                saving_us += tuned.launch.calls * (tuned.winner.baseline_us - tuned.winner.served_us)
        return saving_us < MAX_LOSS * steady.wall_us

    def _compare(self) -> BeforeAndAfter:
        """Run the program with the winners. If the outcome is in doubt, run it both ways some more times."""
        self._context.observer.stage("timing the whole program with the winners")
        afters = [self._served_run()]
        comparison = self._comparison(afters)
        while len(afters) < MAX_RUNS and self._needs_more_runs(comparison):
            if len(self._befores) <= len(afters):
                self._befores.append(self._plain_run())
            afters.append(self._served_run())
            comparison = self._comparison(afters)
        return comparison

    def _needs_more_runs(self, comparison: BeforeAndAfter) -> bool:
        has_time = time.monotonic() + 2 * self._profile.run_s < self._repeats_end
        return comparison.is_slower or (comparison.is_in_doubt and has_time)

    def _plain_run(self) -> Timeline:
        timeline = self._profile.program.watch(served=False)
        if timeline.failure != self._profile.timeline.failure:
            raise _Incomparable(f"it does not end alike on each run ({timeline.failure})")
        return timeline

    def _served_run(self) -> Timeline:
        winners = tuple(winner for winner in self._winners if winner.kernel in self._served)
        marked = Tuned(winners).marked_functions
        timeline = self._profile.program.watch(served=True, marked=marked)
        if timeline.failure and timeline.failure != self._profile.timeline.failure:
            self._plain_run()  # It raises if the script now fails by itself.
            raise _FailsWhenServed(timeline.failure)
        return timeline

    def _comparison(self, afters: Sequence[Timeline]) -> BeforeAndAfter:
        timelines = [*self._befores, *afters]
        if any(timeline.contended for timeline in timelines):
            raise _Incomparable(_CONTENDED)
        states = comparable_states(timelines, self._profile.program.has_one_shape)
        if not states:
            raise _Incomparable(_OTHER_WORK)
        return BeforeAndAfter(befores=states[: len(self._befores)], afters=states[len(self._befores) :])

    def _no_faster_in_program(self, comparison: BeforeAndAfter) -> dict[str, str]:
        """Return the served kernels whose calls took no less time with their winners, each with that fact."""
        autotuned = {winner.kernel for winner in self._winners if winner.kind == "autotuner"}
        losers = {}
        for kernel, gain in comparison.kernel_gains.items():
            is_excused = kernel in autotuned and (
                gain > 1 - MAX_LOSS or comparison.share_changed_by([kernel]) < AUTOTUNING_SHARE
            )
            if kernel in self._served and gain <= 1 and not is_excused:
                before_us = comparison.before.mean_us(kernel)
                losers[kernel] = _NO_FASTER.format(before_us=before_us, after_us=before_us / gain)
        return losers

    def _costlier_than_they_save(self, comparison: BeforeAndAfter) -> dict[str, str]:
        """Choose whom to blame for a slower program: the kernels that save little of a call, or else all."""
        savings_us: dict[str, float] = {}
        for winner in self._winners:
            saving_us = (winner.baseline_us or 0.0) - winner.served_us
            savings_us[winner.kernel] = min(saving_us, savings_us.get(winner.kernel, math.inf))
        for kernel in comparison.kernel_gains:  # What the program itself shows counts for more.
            savings_us[kernel] = comparison.before.mean_us(kernel) - comparison.after.mean_us(kernel)
        suspects = [kernel for kernel in self._served if savings_us.get(kernel, 0.0) < CLEAR_SAVING_US]
        return dict.fromkeys(suspects or self._served, _SLOWS_PROGRAM.format(loss=1 / comparison.speedup - 1))

    def _withdraw(self, reasons: dict[str, str]) -> None:
        """Remove the winners and the rules of some kernels from the store, each for its reason."""
        for tuned in self._tuned_jobs:
            reason = reasons.get(tuned.launch.kernel)
            if reason and tuned.choice:
                tuned.choice.settle_on_baseline(f"Its winner is withdrawn, because {reason}.")
                self._context.store.save_rule(rule_key(tuned.launch, self._context), None)
        self._served -= reasons.keys()
        self._withdrawn |= reasons

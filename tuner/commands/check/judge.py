"""Judges one GPU's launches against those of a baseline. It compiles nothing."""

import math
from collections.abc import Iterable, Sequence

from collectors.errors import InputError
from collectors.records.config import config_key
from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from surrogate.model.forecast import Forecast
from surrogate.model.kernel_model import Model
from surrogate.model.ratio import UNCHANGED, TimeRatio, time_ratio
from tuner.commands.check.baseline import SAVE_AGAIN, Snapshot
from tuner.commands.check.blame import blamed_lines, changes_between
from tuner.commands.check.matching import counterparts
from tuner.commands.check.verdict import Comparison, Failure, FailureKind
from tuner.formatting import format_config, format_ratio, format_time


class Judge:
    """The gatherer of the failures, comparisons and notes of one GPU."""

    def __init__(self, gpu: GpuSpec, model: Model, max_slowdown_pct: float) -> None:
        self.failures: list[Failure] = []
        self.comparisons: list[Comparison] = []
        self.notes: list[str] = []
        self._gpu = gpu
        self._model = model
        self._max_slowdown_pct = max_slowdown_pct

    def judge_alone(self, launches: Sequence[Snapshot], accepts_unfit: bool) -> None:
        """Judge launches with no baseline. Spills are only noted, as the fastest kernel may spill."""
        for launch in launches:
            self._judge_fit(None, launch, precedents=[launch] if accepts_unfit and launch.pick else [])
            if spill_bytes := _spill_bytes(launch):
                self._note(launch, f"spills {spill_bytes:,} bytes a thread")

    def judge_against(
        self, old_launches: Sequence[Snapshot], new_launches: Sequence[Snapshot], is_same_triton: bool
    ) -> None:
        """Judge each launch against its counterpart, and fail for each old launch that has none."""
        old_by_new = counterparts(old_launches, new_launches)
        for index, new in enumerate(new_launches):
            if index in old_by_new:
                self._judge_pair(old_launches[old_by_new[index]], new, is_same_triton)
            else:
                self._judge_new(new, precedents=[old for old in old_launches if old.kernel == new.kernel])
        matched = set(old_by_new.values())
        for index, old in enumerate(old_launches):
            if index not in matched:
                self.failures.append(self._missing(old))

    def _missing(self, old: Snapshot) -> Failure:
        place = (old.caller or old.definition).place
        return Failure(
            kind=FailureKind.MISSING,
            gpu=self._gpu.name,
            detail=f"it was made at {place}, with {old.scalars or 'no scalars'}",
            kernel=old.kernel,
            signature=old.signature,
            test=old.test,
        )

    def _judge_new(self, new: Snapshot, precedents: Sequence[Snapshot]) -> None:
        """Hold a launch that the baseline lacks to the worst that its kernel's other launches did there."""
        self._judge_fit(None, new, precedents)
        self._judge_spills(None, new, allowed_bytes=max(map(_spill_bytes, precedents), default=0))
        self.comparisons.append(self._comparison("new", None, new, None))

    def _judge_pair(self, old: Snapshot, new: Snapshot, is_same_triton: bool) -> None:
        self._judge_fit(old, new, precedents=[old])
        if _is_unchanged(old, new, is_same_triton):
            self.comparisons.append(self._comparison("unchanged", old, new, UNCHANGED))
            return
        old_forecast = self._forecast_of_saved(old)
        new_forecast = self._forecast(new)
        ratio = time_ratio(old_forecast, new_forecast) if old_forecast and new_forecast else None
        comparison = self._comparison("changed", old, new, ratio)
        self.comparisons.append(comparison)
        if ratio:
            self._judge_time(old, new, comparison, ratio)
        elif new.pick:
            self._note(new, "has changed, but its time is not judged, since one version has no forecast")
        if old.pick:
            self._judge_spills(old, new, allowed_bytes=old.pick.spill_bytes)

    def _judge_time(self, old: Snapshot, new: Snapshot, comparison: Comparison, ratio: TimeRatio) -> None:
        if ratio.is_slowdown(self._max_slowdown_pct):
            times = f"{format_time(comparison.baseline_us)} -> {format_time(comparison.time_us)}"
            self._fail(FailureKind.SLOWER, old, new, f"{format_ratio(ratio)}, {times}", ratio.value)
        elif ratio.value > 1 + self._max_slowdown_pct / 100:
            self._note(new, f"may be slower, but the interval is too wide to tell: {format_ratio(ratio)}")

    def _judge_spills(self, old: Snapshot | None, new: Snapshot, allowed_bytes: int) -> None:
        if _spill_bytes(new) > allowed_bytes:
            detail = f"{allowed_bytes:,} -> {_spill_bytes(new):,} bytes a thread"
            self._fail(FailureKind.SPILLS, old, new, detail)

    def _judge_fit(self, old: Snapshot | None, new: Snapshot, precedents: Iterable[Snapshot]) -> None:
        """Fail for each configuration that cannot run, unless it could not in one of `precedents` either."""
        accepted = {
            config_key(compiled.config)
            for precedent in precedents
            for compiled in precedent.configs
            if compiled.status != Status.OK
        }
        for compiled in new.configs:
            if compiled.status == Status.OK:
                continue
            detail = f"{format_config(compiled.config)}: {compiled.status}: {compiled.detail}"
            if config_key(compiled.config) in accepted:
                self._note(new, f"cannot run with {detail}")
            else:
                self._fail(FailureKind.UNFIT, old, new, detail)

    def _forecast(self, launch: Snapshot) -> Forecast | None:
        pick = launch.pick
        if not (pick and pick.workload and pick.options):
            return None
        [forecast] = self._model.forecast([(pick.workload, pick.options, pick.facts)], self._gpu)
        return forecast

    def _forecast_of_saved(self, old: Snapshot) -> Forecast | None:
        """Forecast a baseline's launch with the present model. Raises InputError if it is damaged."""
        damaged = InputError(f"the baseline's entry for {old.kernel} is damaged. {SAVE_AGAIN}")
        try:
            forecast = self._forecast(old)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise damaged from error
        if forecast and not 0 < forecast.time_us < math.inf:
            raise damaged
        return forecast

    def _comparison(
        self, outcome: str, old: Snapshot | None, new: Snapshot, ratio: TimeRatio | None
    ) -> Comparison:
        time_us = new.pick.time_us if new.pick else None
        return Comparison(
            gpu=self._gpu.name,
            kernel=new.kernel,
            signature=new.signature,
            test=new.test,
            outcome=outcome,
            time_us=time_us,
            spill_bytes=_spill_bytes(new),
            baseline_us=time_us / ratio.value if time_us and ratio else None,
            baseline_spill_bytes=_spill_bytes(old) if old else None,
            ratio=ratio,
        )

    def _fail(
        self, kind: FailureKind, old: Snapshot | None, new: Snapshot, detail: str, ratio: float = 1.0
    ) -> None:
        failure = Failure(
            kind=kind,
            gpu=self._gpu.name,
            detail=detail,
            kernel=new.kernel,
            signature=new.signature,
            test=new.test,
            changes=changes_between(old, new) if old else (),
            lines=blamed_lines(old, new, ratio),
        )
        self.failures.append(failure)

    def _note(self, launch: Snapshot, predicate: str) -> None:
        self.notes.append(f"On the {self._gpu.name}, {launch.kernel}({launch.signature}) {predicate}.")


def _spill_bytes(launch: Snapshot) -> int:
    return launch.pick.spill_bytes if launch.pick else 0


def _is_unchanged(old: Snapshot, new: Snapshot, is_same_triton: bool) -> bool:
    """Return whether two launches run the same code on the same arguments. Their data may differ."""
    old_binaries = {compiled.binary_digest for compiled in old.configs if compiled.status == Status.OK}
    new_binaries = {compiled.binary_digest for compiled in new.configs if compiled.status == Status.OK}
    is_same_binary = old_binaries == new_binaries and "" not in new_binaries
    if is_same_binary and old.arguments_digest == new.arguments_digest:
        return True
    # A binary holds the path of its source if the kernel prints or asserts.
    has_same_list = [compiled.config for compiled in old.configs] == [
        compiled.config for compiled in new.configs
    ]
    has_same_resources = (old.pick and old.pick.facts) == (new.pick and new.pick.facts)
    return is_same_triton and old.call_digest == new.call_digest and has_same_list and has_same_resources

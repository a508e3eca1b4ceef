"""What `predict`, `rank`, `explain` and `check` return. Every time in them is a prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from collectors.records.config import Config
from collectors.records.outcomes import Status
from perfmodel.advice.findings import Finding
from perfmodel.explain import LineCost
from surrogate.model.forecast import Basis, Doubt
from tuner.formatting import format_config, format_time
from tuner.inference.operators import OperatorPrediction
from tuner.inference.script import Total
from tuner.inference.step import Step
from tuner.search.pool import Candidate
from tuner.tabular import Table, Tabular

KernelEntry = TypeVar("KernelEntry")
RANKED_SHOWN = 10


@dataclass(frozen=True)
class Prediction:
    config: Config
    status: Status
    detail: str
    compiled: bool
    """Whether the status and the resources come from the compiler rather than from a forecast."""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    bound: str | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    measured: bool = False
    basis: Basis | None = None
    widened_by: tuple[Doubt, ...] = ()

    @property
    def outcome(self) -> str:
        """The time with its interval, or else why there is none."""
        if self.status != Status.OK or self.time_us is None:
            return f"{self.status}: {self.detail}"
        return f"{format_time(self.time_us)} ({self.low_us:.1f} to {self.high_us:.1f})"

    @staticmethod
    def of(candidate: Candidate) -> "Prediction":
        config, estimate, refusal = candidate.config, candidate.estimate, candidate.rejection
        compiled = bool(candidate.build or refusal)
        if refusal:
            return Prediction(config, refusal.status, refusal.detail, compiled)
        if not estimate:
            return Prediction(config, Status.OK, f"no forecast: {candidate.analysis.detail}", compiled)
        if estimate.exceeded:
            return Prediction(config, Status.OUT_OF_RESOURCES, estimate.exceeded, compiled)
        facts = estimate.facts
        return Prediction(
            config,
            Status.WRONG_RESULT if candidate.footprint_mismatch else Status.OK,
            f"it {candidate.footprint_mismatch}" if candidate.footprint_mismatch else "",
            compiled,
            *(estimate.time_us, estimate.low_us, estimate.high_us, estimate.bound),
            *(facts.registers, facts.spill_bytes, facts.shared_bytes),
            basis=estimate.basis,
            widened_by=estimate.widened_by,
        )


@dataclass(frozen=True, kw_only=True)
class KernelPrediction(Prediction):
    name: str
    signature: str
    notes: tuple[str, ...]
    calls: int = 1
    power_w: float | None = None
    """The power drawn if the launch repeats without a pause."""
    anchored_on: tuple[str, ...] = ()
    """The GPUs whose measurements of this launch corrected the prediction."""


@dataclass(frozen=True, kw_only=True)
class Explanation(KernelPrediction):
    limits_us: Mapping[str, float] = field(default_factory=dict)
    """The time that each pipeline would take if it alone limited the kernel."""
    speed_of_light_us: float | None = None
    lines: tuple[LineCost, ...] = ()
    findings: tuple[Finding, ...] = ()
    """The largest predicted gain first."""
    advice: tuple[str, ...] = ()
    """The findings as sentences. With none, one on the bound."""
    demand: Mapping[str, float] = field(default_factory=dict)
    counters: Mapping[str, float] = field(default_factory=dict)
    """Nsight Compute's measurements, under the same names as `demand`."""


@dataclass(frozen=True)
class Ranking:
    name: str
    signature: str
    candidates: tuple[Prediction, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Answer(Tabular, Generic[KernelEntry]):
    """A command's result for one GPU, with an entry for each distinct launch."""

    gpu: str
    kernels: tuple[KernelEntry, ...]
    warnings: tuple[str, ...]

    def _table(self) -> Table:
        rows, notes = [], list(self.warnings)
        for kernel in (kernel for kernel in self.kernels if isinstance(kernel, Ranking | KernelPrediction)):
            name, predictions = f"{kernel.name}({kernel.signature})", getattr(kernel, "candidates", [kernel])
            rows += [_row(name, own.outcome, own.bound, own.config) for own in predictions[:RANKED_SHOWN]]
            notes += [f"{kernel.name}: {note}" for note in (*getattr(kernel, "advice", ()), *kernel.notes)]
            if rest := predictions[RANKED_SHOWN:]:
                failing = sum(own.status != Status.OK for own in rest)
                notes.append(f"{kernel.name}: {len(rest)} more, of which {failing} are not expected to work.")
        return Table(f"Predicted times on the {self.gpu}", rows, notes)


@dataclass(frozen=True)
class ScriptAnswer(Answer[KernelPrediction]):
    """Adds PyTorch's own operators and the script's total, which are empty if one kernel was asked for."""

    operators: tuple[OperatorPrediction, ...] = ()
    total: Total | None = None
    unmodelled: tuple[str, ...] = ()
    """The calls that have no forecast, and so are left out of `total`."""
    step: Step | None = None

    def _table(self) -> Table:
        table = super()._table()
        parts: list[tuple[str, OperatorPrediction | Total]] = [
            *((f"{own.calls:g} x {own.name}", own) for own in self.operators),
            *([("total", self.total)] if self.total else []),
        ]
        rows = [
            _row(name, f"{format_time(own.time_us)} ({own.low_us:.1f} to {own.high_us:.1f})", None, {})
            for name, own in parts
        ]
        left_out = [f"Not modelled, and so left out: {'; '.join(self.unmodelled)}."] * bool(self.unmodelled)
        return Table(
            table.title,
            [*table.rows, *rows],
            [*table.notes, *left_out, *(self.step.sentences() if self.step else ())],
        )


def _row(name: str, outcome: str, bound: str | None, config: Config) -> dict[str, str]:
    return {
        "launch": name,
        "time (90% interval)": outcome,
        "bound": bound or "",
        "configuration": format_config(config),
    }

"""The records that `predict`, `rank`, `explain` and `check` return. Every time in them is a prediction.

As JSON they are the output of `--json`. An `Answer` also prints as a table, in a terminal or a notebook.
"""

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
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import ranked
from tuner.tabular import Table, Tabular

KernelEntry = TypeVar("KernelEntry")
"""What a command says about one launch."""
RANKED_SHOWN = 10
"""The most configurations of one ranking that a table shows."""


@dataclass(frozen=True)
class Prediction:
    """The expected outcome of one configuration of one launch."""

    config: Config
    status: Status
    detail: str
    """Why the configuration is not expected to work, or why it has no forecast."""
    compiled: bool
    """Whether the status and the resources come from the compiler rather than from a forecast."""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    """With `low_us`, the ends of a 90% interval."""
    bound: str | None = None
    """The part of the GPU that limits the time."""
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    measured: bool = False
    """Always False. It is there so that a program cannot take the time for a measurement."""
    basis: Basis | None = None
    """How near the GPU is to those that the model was trained on."""
    widened_by: tuple[Doubt, ...] = ()
    """Why the interval is wider than usual."""

    @property
    def outcome(self) -> str:
        """The time with its interval, or else why there is none."""
        if self.status != Status.OK or self.time_us is None:
            return f"{self.status}: {self.detail}"
        return f"{format_time(self.time_us)} ({self.low_us:.1f} to {self.high_us:.1f})"

    @staticmethod
    def of(candidate: Candidate) -> "Prediction":
        """Return what is known of a candidate, as the user is to see it."""
        config = candidate.config
        forecast = candidate.estimate
        refusal = candidate.rejection
        compiled = bool(candidate.build or refusal)
        if refusal:
            return Prediction(config, refusal.status, refusal.detail, compiled)
        if not forecast:
            return Prediction(config, Status.OK, f"no forecast: {candidate.analysis.detail}", compiled)
        if forecast.exceeded:
            return Prediction(config, Status.OUT_OF_RESOURCES, forecast.exceeded, compiled)
        mismatch = candidate.footprint_mismatch
        return Prediction(
            config=config,
            status=Status.WRONG_RESULT if mismatch else Status.OK,
            detail=f"it {mismatch}" if mismatch else "",
            compiled=compiled,
            time_us=forecast.time_us,
            low_us=forecast.low_us,
            high_us=forecast.high_us,
            bound=forecast.bound,
            registers=forecast.facts.registers,
            spill_bytes=forecast.facts.spill_bytes,
            shared_bytes=forecast.facts.shared_bytes,
            basis=forecast.basis,
            widened_by=forecast.widened_by,
        )


@dataclass(frozen=True, kw_only=True)
class KernelPrediction(Prediction):
    """The prediction for one launch, with the configuration that the script would run."""

    name: str
    signature: str
    """The dtypes and shapes of the launch's tensors."""
    notes: tuple[str, ...]
    calls: int = 1
    power_w: float | None = None
    """The power drawn if the launch repeats without a pause."""
    anchored_on: tuple[str, ...] = ()
    """The GPUs whose measurements of this launch corrected the prediction."""


@dataclass(frozen=True, kw_only=True)
class Explanation(KernelPrediction):
    """The prediction for one launch, with what limits the launch and what to change."""

    limits_us: Mapping[str, float] = field(default_factory=dict)
    """The time that each pipeline would take if it alone limited the kernel."""
    speed_of_light_us: float | None = None
    """The least time that the work could take, at the hardware's peak rates."""
    lines: tuple[LineCost, ...] = ()
    """The costliest lines of the kernel's source."""
    findings: tuple[Finding, ...] = ()
    """Changes that would make the kernel faster, with the largest predicted gain first."""
    advice: tuple[str, ...] = ()
    """The findings as sentences. With none, one sentence on the bound."""
    demand: Mapping[str, float] = field(default_factory=dict)
    """The model's counts of the launch's operations and bytes."""
    counters: Mapping[str, float] = field(default_factory=dict)
    """Nsight Compute's measurements, under the same names as `demand`."""


@dataclass(frozen=True)
class Ranking:
    """Some configurations of one launch, best first."""

    name: str
    signature: str
    candidates: tuple[Prediction, ...]
    notes: tuple[str, ...]

    @staticmethod
    def of_list(pool: CandidatePool) -> "Ranking":
        """Rank a pool of the configurations that a script lists."""
        predictions = tuple(Prediction.of(candidate) for candidate in ranked(pool.candidates))
        return Ranking(pool.launch.kernel, pool.launch.signature, predictions, notes=())


@dataclass(frozen=True)
class Answer(Tabular, Generic[KernelEntry]):
    """A command's result for one GPU, with an entry for each distinct launch."""

    gpu: str
    kernels: tuple[KernelEntry, ...]
    warnings: tuple[str, ...]

    def _table(self) -> Table:
        rows = []
        notes = list(self.warnings)
        for kernel in self.kernels:
            if not isinstance(kernel, Ranking | KernelPrediction):
                continue
            label = f"{kernel.name}({kernel.signature})"
            predictions = kernel.candidates if isinstance(kernel, Ranking) else (kernel,)
            for prediction in predictions[:RANKED_SHOWN]:
                rows.append(_row(label, prediction.outcome, prediction.bound, prediction.config))
            notes += [f"{kernel.name}: {sentence}" for sentence in _sentences_on(kernel)]
        return Table(f"Predicted times on the {self.gpu}", rows, notes)


@dataclass(frozen=True)
class ScriptAnswer(Answer[KernelPrediction]):
    """The prediction for a whole script. The further fields are empty if one kernel was asked for."""

    operators: tuple[OperatorPrediction, ...] = ()
    """The calls of PyTorch's own operators."""
    total: Total | None = None
    """The device time of all kernels and operators."""
    unmodelled: tuple[str, ...] = ()
    """The calls that have no forecast, and so are left out of `total`."""
    step: Step | None = None
    """The peak memory and the wasteful sizes of the last training step, if that was asked for."""

    def _table(self) -> Table:
        table = super()._table()
        rows = list(table.rows)
        for operator in self.operators:
            rows.append(_time_row(f"{operator.calls:g} x {operator.name}", operator))
        if self.total:
            rows.append(_time_row("total", self.total))
        notes = list(table.notes)
        if self.unmodelled:
            notes.append(f"Not modelled, and so left out: {'; '.join(self.unmodelled)}.")
        if self.step:
            notes += self.step.sentences()
        return Table(table.title, rows, notes)


def _sentences_on(kernel: Ranking | KernelPrediction) -> list[str]:
    """Return the advice and the notes on one launch, and a count of the configurations that are not shown."""
    sentences = list(kernel.advice) if isinstance(kernel, Explanation) else []
    sentences += kernel.notes
    hidden = kernel.candidates[RANKED_SHOWN:] if isinstance(kernel, Ranking) else ()
    if hidden:
        failing = sum(prediction.status != Status.OK for prediction in hidden)
        sentences.append(f"{len(hidden)} more, of which {failing} are not expected to work.")
    return sentences


def _time_row(label: str, part: OperatorPrediction | Total) -> dict[str, str]:
    outcome = f"{format_time(part.time_us)} ({part.low_us:.1f} to {part.high_us:.1f})"
    return _row(label, outcome, bound=None, config={})


def _row(label: str, outcome: str, bound: str | None, config: Config) -> dict[str, str]:
    return {
        "launch": label,
        "time (90% interval)": outcome,
        "bound": bound or "",
        "configuration": format_config(config),
    }

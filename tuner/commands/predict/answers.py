"""What `predict`, `rank`, `explain` and `check` return. Every time in them is a prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from collectors.launch import Config, Status
from perfmodel.explain import LineCost
from surrogate.model.forecast import Basis
from tuner.inference.operators import OperatorPrediction
from tuner.inference.script import Total
from tuner.search.pool import Candidate

KernelEntry = TypeVar("KernelEntry")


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
    advice: tuple[str, ...] = ()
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
class Answer(Generic[KernelEntry]):
    """A command's result for one GPU, with an entry for each distinct launch."""

    gpu: str
    kernels: tuple[KernelEntry, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ScriptAnswer(Answer[KernelPrediction]):
    """Adds PyTorch's own operators and the script's total, which are empty if one kernel was asked for."""

    operators: tuple[OperatorPrediction, ...] = ()
    total: Total | None = None
    unmodelled: tuple[str, ...] = ()
    """The calls that have no forecast, and so are left out of `total`."""

"""What a run found. These records, as JSON, are the output of `--json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from collectors.records.config import Config, Setting
from collectors.records.machine import Machine
from collectors.records.outcomes import Status
from collectors.records.sizes import Sizes
from surrogate.llm.settings import Spend
from tuner.formatting import format_config, format_cost
from tuner.tabular import Table, Tabular
from tuner.winners.rule import Rule
from tuner.winners.winner import Winner

FORMAT = 1
"""The version of a run's JSON, which `--from` reads."""


@dataclass(frozen=True)
class Trial:
    config: Config
    status: Status
    time_us: float | None = None
    spread_us: float | None = None
    detail: str = ""
    forecast_us: float | None = None
    """The prediction, before this search's measurements corrected it."""
    resumed: bool = False
    """Whether it was measured by an earlier run of the same command."""
    energy_uj: float | None = None
    """Set only when the objective is energy."""
    proposer: str = ""
    reason: str = ""
    chance: float | None = None
    """The predicted probability of beating the best trial before it."""
    forecast_low_us: float | None = None
    forecast_high_us: float | None = None

    @property
    def cost(self) -> float | None:
        """What the search minimises: the energy in uJ if it was measured, or else the time in us."""
        return self.energy_uj or self.time_us


@dataclass(frozen=True)
class Decision:
    config: Config
    action: str
    """compiled, measured or dropped."""
    reason: str
    chance: float | None
    expected_gain_pct: float | None
    cost_s: float


MAX_REJECTIONS = 200


class Ending(StrEnum):
    SETTLED = "settled"
    BUDGET = "budget"
    TIME = "time_limit"
    REJECTIONS = "rejections"

    @property
    def reason(self) -> str:
        return {
            Ending.SETTLED: "no other candidate is worth its time",
            Ending.BUDGET: "the budget is spent",
            Ending.TIME: "the time is up",
            Ending.REJECTIONS: f"the compiler has refused {MAX_REJECTIONS}, which is the limit",
        }[self]


@dataclass(frozen=True)
class Choice:
    config: Config
    time_us: float | None
    measured: bool
    low_us: float | None = None
    high_us: float | None = None
    """A prediction's 90% interval."""
    energy_uj: float | None = None

    @property
    def cost(self) -> float | None:
        return self.energy_uj or self.time_us


@dataclass(frozen=True)
class Load:
    """The model's demand and per-pipeline times for a configuration, with the data sheet's peak rates."""

    limits_us: Mapping[str, float]
    flops: float
    distinct_bytes: float
    peak_tflops: float
    bandwidth_gb_s: float


@dataclass(frozen=True)
class KernelResult:
    name: str
    signature: str
    calls: int
    space: Mapping[str, tuple[Setting, ...]]
    frozen: Mapping[str, str]
    arguments: tuple[str, ...] = ()
    """The script's command-line arguments."""
    sizes: Sizes = field(default_factory=dict)
    family: str = ""
    """The same for launches that differ only in `sizes`, and for their rule."""
    baseline: Choice | None = None
    best: Choice | None = None
    """None if no configuration worked."""
    trials: tuple[Trial, ...] = ()
    candidates: int = 0
    """How many configurations were forecast."""
    budget: int = 0
    measurements: int = 0
    """How much of the budget was used."""
    ending: Ending | None = None
    gain_left_pct: float | None = None
    """What measuring every other candidate is predicted to gain."""
    compiled: int = 0
    dropped: Mapping[str, int] = field(default_factory=dict)
    """The number of candidates that were not measured, by reason."""
    load: Load | None = None
    """The model's view of the best configuration."""
    inside: str | None = None
    """The host function whose times, in another entry, include this launch's."""
    baseline_failed: bool = False
    """Whether the script's own configuration faulted when it was run by itself."""
    notes: tuple[str, ...] = ()
    language: str = "triton"
    """Or `cuda`, which stands for HIP too."""
    limited: Mapping[str, str] = field(default_factory=dict)
    """For each parameter that is tuned short of its usual range, what a further value would break."""
    changed: Mapping[str, tuple[Setting, Setting]] = field(default_factory=dict)
    """Each parameter that the best configuration changes, with the baseline's value and the new one."""

    @property
    def gain(self) -> float | None:
        """The baseline's time or energy over the best's."""
        if self.baseline and self.baseline.cost and self.best and self.best.cost:
            return self.baseline.cost / self.best.cost
        return None


@dataclass(frozen=True)
class CoverConfig:
    """One configuration of a cover, and the launches that it serves."""

    config: Config
    kernels: tuple[int, ...]
    """Indices into `RunResult.kernels`."""
    worst_loss_pct: float


@dataclass(frozen=True)
class Cover:
    """The fewest configurations that were measured within a loss of the best on every shape of a kernel."""

    name: str
    loss_pct: float
    configs: tuple[CoverConfig, ...]


@dataclass(frozen=True)
class RunResult(Tabular):
    gpu: str
    mode: str
    """measured, replayed or predicted."""
    timing: str
    budget: int
    kernels: tuple[KernelResult, ...]
    warnings: tuple[str, ...]
    objective: str = "time"
    covers: tuple[Cover, ...] = ()
    llm: Spend | None = None
    llm_weight: float | None = None
    """The final weight of the language model's forecasts, from 0 to 1."""
    winners: tuple[Winner, ...] = ()
    rules: tuple[Rule, ...] = ()
    """With `winners`, what this run stored for serving."""
    machine: Machine = field(default_factory=lambda: Machine(""))
    format: int = FORMAT

    @property
    def gain(self) -> float | None:
        """The baseline's time or energy over the best's, in total over all calls of the tuned kernels."""
        counted = [kernel for kernel in self.kernels if kernel.gain and not kernel.inside]
        before, after = (
            sum(kernel.calls * getattr(kernel, choice).cost for kernel in counted)
            for choice in ("baseline", "best")
        )
        return before / after if counted else None

    def _table(self) -> Table:
        rows = [
            {
                "launch": f"{kernel.name}({kernel.signature})",
                "baseline": format_cost(kernel.baseline) if kernel.baseline else "",
                "best": format_cost(kernel.best) if kernel.best else "",
                "gain": f"{kernel.gain:.2f}x" if kernel.gain else "",
                "measurements": str(kernel.measurements),
                "configuration": format_config(kernel.best.config) if kernel.best else "",
            }
            for kernel in self.kernels
        ]
        notes = (f"{kernel.name}: {note}" for kernel in self.kernels for note in kernel.notes)
        return Table(f"{self.mode.capitalize()} times on the {self.gpu}", rows, [*self.warnings, *notes])

"""The result of `tuner run`. These records, as JSON, are the output of `--json`, so their names are fixed.

A run searches each distinct launch of a script: one kernel with one set of shapes. A configuration is one
choice of the kernel's block sizes and compiler options. The baseline is the script's own configuration. The
candidates are all that the model forecast, and the trials are the few that were then tried. The budget is the
most configurations that may run on the GPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from collectors.records.config import Config, Setting
from collectors.records.machine import Machine
from collectors.records.outcomes import Status
from collectors.records.sizes import Sizes
from collectors.records.transformations import Transformed
from surrogate.llm.settings import Spend
from tuner.formatting import (
    describe_profile,
    describe_program_gain,
    describe_transformed,
    format_config,
    format_cost,
)
from tuner.tabular import Table, Tabular
from tuner.winners.rule import Rule
from tuner.winners.winner import Winner

FORMAT = 1
"""The version of a run's JSON, which `--from` reads."""
MAX_REJECTIONS = 200
"""A search ends once the compiler has refused this many configurations, which cost no budget."""


@dataclass(frozen=True)
class Trial:
    """A configuration that was tried, with its time or its failure."""

    config: Config
    status: Status
    time_us: float | None = None
    spread_us: float | None = None
    """How much the repeated timings varied."""
    detail: str = ""
    """What went wrong, if anything."""
    forecast_us: float | None = None
    """The prediction, before this search's measurements corrected it."""
    resumed: bool = False
    """Whether it was measured by an earlier run of the same command."""
    energy_uj: float | None = None
    """Set only when the objective is energy."""
    proposer: str = ""
    """The part of the search that suggested the configuration."""
    reason: str = ""
    """Why the search chose to try it."""
    chance: float | None = None
    """The predicted probability of beating the best trial before it."""
    forecast_low_us: float | None = None
    forecast_high_us: float | None = None
    """With `forecast_low_us`, the prediction's 90% interval."""

    @property
    def cost(self) -> float | None:
        """The quantity that the search minimises: the energy in uJ if it was measured, or the time in us."""
        return self.energy_uj or self.time_us


@dataclass(frozen=True)
class Decision:
    """A choice that the search made about a candidate, for the log that `--decisions` writes."""

    config: Config
    action: str
    """`compiled`, `measured` or `dropped`."""
    reason: str
    chance: float | None
    """The predicted probability of beating the best trial so far."""
    expected_gain_pct: float | None
    cost_s: float
    """The expected seconds of compiling and measuring that the gain was weighed against."""


class Ending(StrEnum):
    """The reason that a search stopped."""

    SETTLED = "settled"
    BUDGET = "budget"
    TIME = "time_limit"
    REJECTIONS = "rejections"

    @property
    def reason(self) -> str:
        """The reason in words, to follow "the search stopped because"."""
        return _ENDING_REASONS[self]


_ENDING_REASONS = {
    Ending.SETTLED: "the rest are not worth their time",
    Ending.BUDGET: "the budget is spent",
    Ending.TIME: "the time is up",
    Ending.REJECTIONS: f"the compiler has refused {MAX_REJECTIONS}, which is the limit",
}


@dataclass(frozen=True)
class Choice:
    """A launch's baseline or best configuration, with its measured or predicted time."""

    config: Config
    time_us: float | None
    measured: bool
    low_us: float | None = None
    high_us: float | None = None
    """With `low_us`, a prediction's 90% interval."""
    energy_uj: float | None = None
    """Set only when the objective is energy."""
    contended: bool = False
    """Whether another process was computing on the GPU, which may have inflated the time."""

    @property
    def cost(self) -> float | None:
        """The energy in uJ if there is one, or else the time in us."""
        return self.energy_uj or self.time_us


@dataclass(frozen=True)
class Load:
    """The model's view of the work of one configuration, with the peak rates of the GPU's data sheet."""

    limits_us: Mapping[str, float]
    """The time that each part of the GPU, such as its memory, would need by itself."""
    flops: float
    distinct_bytes: float
    """The memory that is read or written, with each byte counted once."""
    peak_tflops: float
    bandwidth_gb_s: float


@dataclass(frozen=True)
class KernelResult:
    """The outcome of the search for one distinct launch."""

    name: str
    signature: str
    """The dtypes and the shapes of the launch's tensors, as text."""
    calls: int
    """How often the script made this launch."""
    space: Mapping[str, tuple[Setting, ...]]
    """The values that each tuned parameter could take."""
    frozen: Mapping[str, str]
    """For each constant that was not tuned, the reason."""
    arguments: tuple[str, ...] = ()
    """The script's command-line arguments."""
    sizes: Sizes = field(default_factory=dict)
    """The launch's sizes by name, such as its integer arguments."""
    family: str = ""
    """A digest that is the same for launches that differ only in `sizes`, and for their rule."""
    baseline: Choice | None = None
    best: Choice | None = None
    """None if no configuration worked."""
    trials: tuple[Trial, ...] = ()
    """In the order tried."""
    candidates: int = 0
    """How many configurations were forecast."""
    budget: int = 0
    measurements: int = 0
    """How much of the budget was used."""
    ending: Ending | None = None
    gain_left_pct: float | None = None
    """What measuring every other candidate is predicted to gain."""
    compiled: int = 0
    """How many configurations were compiled."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    """The number of candidates that were not measured, by reason."""
    load: Load | None = None
    """The model's view of the best configuration."""
    inside: str | None = None
    """A tuned Python function that makes this launch, and whose own entry's times include this launch's."""
    baseline_failed: bool = False
    """Whether the script's own configuration faulted when it was run by itself."""
    notes: tuple[str, ...] = ()
    language: str = "triton"
    """Or `cuda`, which stands for HIP too."""
    limited: Mapping[str, str] = field(default_factory=dict)
    """For each parameter that is tuned short of its usual range, what a further value would break."""
    changed: Mapping[str, tuple[Setting, Setting]] = field(default_factory=dict)
    """Each parameter that the best configuration changes, with the baseline's value and the new one."""
    transformed: Transformed | None = None
    """What is faster than `best`, if the kernel's code is transformed. It is served in place of that."""
    transformed_trials: tuple[Trial, ...] = ()
    """In their configurations, the name of each transformation starts with `@`."""

    @property
    def least_cost(self) -> float | None:
        """The time or the energy of the transformed kernel if there is one, and else of the best."""
        if self.transformed:
            return self.transformed.time_us
        return self.best.cost if self.best else None

    @property
    def least_us(self) -> float | None:
        """The time of the transformed kernel if there is one, and else of the best."""
        fastest = self.transformed or self.best
        return fastest.time_us if fastest else None

    @property
    def searched(self) -> bool:
        """Whether the baseline had any rival: on the GPU, or with no GPU, in the forecasts."""
        if self.best and not self.best.measured:
            return self.candidates > 1
        return self.measurements > 1

    @property
    def contended(self) -> bool:
        """Whether another process was computing on the GPU when the final times were taken."""
        return bool(self.best and self.best.contended)

    @property
    def gain(self) -> float | None:
        """The baseline's time or energy over the best's, or None unless both are known."""
        if self.baseline and self.baseline.cost and self.least_cost:
            return self.baseline.cost / self.least_cost
        return None


@dataclass(frozen=True)
class CoverConfig:
    """A configuration of a `Cover`, and the launches that it serves."""

    config: Config
    kernels: tuple[int, ...]
    """Indices into `RunResult.kernels`."""
    worst_loss_pct: float
    """The most by which it is worse than a launch's best, among those launches."""


@dataclass(frozen=True)
class Cover:
    """The fewest configurations among which every shape of a kernel has one within `loss_pct` of its best."""

    name: str
    """The kernel's name."""
    loss_pct: float
    configs: tuple[CoverConfig, ...]


@dataclass(frozen=True)
class Profile:
    """Where the GPU's time goes in the steady state of the program, as it was before tuning."""

    steady_us: float
    """The wall time of the steady state."""
    shares: Mapping[str, float]
    """The shares of that time: in `tunable`, `vendor` and `torch` kernels, in `copies`, and waiting for the
    `host`."""
    kernel_shares: Mapping[str, float]
    """The share of each tunable kernel, by its name."""
    set_up_us: float
    """The GPU's work outside the steady state."""


@dataclass(frozen=True)
class ProgramResult:
    """The outcome of timing the whole program, without the winners and with them."""

    profile: Profile
    speedup: float | None
    """The steady state's time before over its time after, host time included. None if it is unknown."""
    untimed_because: str
    """Why it is unknown."""
    runs: int
    """The runs with the winners that it rests on. With no winner to serve there are none, and it is 1."""
    kernel_gains: Mapping[str, float]
    """For each kernel that is served, the time of its calls in the program before, over that after."""
    withdrawn: Mapping[str, str]
    """The kernels whose winners and rules were not kept, each with the reason."""


@dataclass(frozen=True)
class RunResult(Tabular):
    """The outcome of a whole run. It prints as a table, in a terminal and in Jupyter."""

    gpu: str
    mode: str
    """Where the times are from: `measured` on a GPU, `replayed` from a table, or `predicted` by the model."""
    timing: str
    """How a launch is timed: `cold`, with the L2 cache flushed, `warm`, or in a CUDA `graph`."""
    budget: int
    kernels: tuple[KernelResult, ...]
    """One for each distinct launch."""
    warnings: tuple[str, ...]
    objective: str = "time"
    """Or `energy`."""
    covers: tuple[Cover, ...] = ()
    """Set only with `--cover`."""
    llm: Spend | None = None
    """What was spent on a language model."""
    llm_weight: float | None = None
    """The final weight of the language model's forecasts, from 0 to 1."""
    winners: tuple[Winner, ...] = ()
    """The best configurations that were stored, for programs to use in exactly these launches."""
    rules: tuple[Rule, ...] = ()
    """The decision trees that were stored, which choose a configuration at other sizes."""
    predicted: tuple[Winner, ...] = ()
    """In a run that only predicts, the picks that `tuner export --format module` can write."""
    program: ProgramResult | None = None
    """Set only for a program that repeats itself, on a GPU of this machine."""
    machine: Machine = field(default_factory=lambda: Machine(triton_version=""))
    format: int = FORMAT

    @property
    def gain(self) -> float | None:
        """The baseline's time or energy over the best's, in total over all calls of the tuned kernels."""
        baseline_costs = []
        best_costs = []
        for kernel in self._counted_once():
            if kernel.baseline and kernel.baseline.cost and kernel.least_cost:
                baseline_costs.append(kernel.calls * kernel.baseline.cost)
                best_costs.append(kernel.calls * kernel.least_cost)
        return sum(baseline_costs) / sum(best_costs) if best_costs else None

    def _counted_once(self) -> list[KernelResult]:
        """Return the launches with no time twice. A host function stands for its kernels only if it gains."""
        hosts = {kernel.inside for kernel in self.kernels}
        gaining = {kernel.name for kernel in self.kernels if kernel.name in hosts and (kernel.gain or 1) > 1}
        idle = hosts - gaining
        return [kernel for kernel in self.kernels if kernel.name not in idle and kernel.inside not in gaining]

    def _table(self) -> Table:
        rows = []
        notes = list(self.warnings)
        if self.program:
            notes += [describe_profile(self.program.profile), describe_program_gain(self.program)]
        for kernel in self.kernels:
            row = {
                "launch": f"{kernel.name}({kernel.signature})",
                "baseline": format_cost(kernel.baseline) if kernel.baseline else "",
                "best": format_cost(kernel.best) if kernel.best else "",
                "gain": f"{kernel.gain:.2f}x" if kernel.gain else "",
                "measurements": str(kernel.measurements),
                "configuration": format_config(kernel.best.config) if kernel.best else "",
            }
            if kernel.transformed:
                notes.append(f"{kernel.name}, transformed: {describe_transformed(kernel.transformed)}")
            rows.append(row)
            notes += [f"{kernel.name}: {note}" for note in kernel.notes]
        return Table(title=f"{self.mode.capitalize()} times on the {self.gpu}", rows=rows, notes=notes)

"""The records that describe a script's launches and what became of a configuration."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from collectors.call_key import CallKey
from collectors.call_outline import CallOutline
from collectors.errors import InputError
from collectors.marks import Caller, MarkedFunction
from collectors.sizes import GridTerm, Sizes, rule_inputs
from collectors.telemetry import Conditions
from perfmodel.equivalence.summation import Summation
from perfmodel.program import CompilerFacts, Options
from perfmodel.workload import Workload

Setting = bool | int | float | str
Config = Mapping[str, Setting]
"""Flat: a kernel's constants beside `num_warps`, `num_stages` and other compiler options."""
ConfigKey = tuple[tuple[str, Setting], ...]
TensorShapes = tuple[tuple[str, tuple[int, ...]], ...]
"""The dtype and the shape of each tensor."""
CONFIG_KEYWORDS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
"""What `triton.Config` takes as keywords, and not in its dictionary."""
UNSET_OPTIONS = {"num_ctas": 1, "maxnreg": 0, "waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}
"""The value that leaves each to the compiler. Triton itself writes None for no `maxnreg`."""
BLOCK_SIZES = ("block_size_x", "block_size_y", "block_size_z")
"""The sides of a CUDA block as parameters, by Kernel Tuner's names."""
MAX_CANDIDATES = 100_000
"""In a list to rank, or in a table to replay."""
ALL_KEPT = 32
"""Up to this many shapes of a kernel in one run of a script are each kept, and each tuned."""


def config_key(config: Config) -> ConfigKey:
    return tuple(sorted(config.items()))


def format_shapes(tensors: TensorShapes) -> str:
    return ", ".join(f"{dtype}{list(shape)}" for dtype, shape in tensors)


def without_zero_cap(config: Config) -> dict[str, Setting]:
    """Triton refuses a `maxnreg` of 0, which is our word for no cap."""
    return {name: value for name, value in config.items() if name != "maxnreg" or value != 0}


class Status(StrEnum):
    OK = "ok"
    COMPILE_ERROR = "compile_error"
    OUT_OF_RESOURCES = "out_of_resources"
    WRONG_RESULT = "wrong_result"
    CRASH = "crash"
    TIMEOUT = "timeout"

    @property
    def ran(self) -> bool:
        """Whether the configuration reached the GPU, and so counts against a budget."""
        return self not in (Status.COMPILE_ERROR, Status.OUT_OF_RESOURCES)


@dataclass(frozen=True)
class Script:
    path: str
    arguments: tuple[str, ...] = ()
    seed: int = 0
    module: bool = False
    """Whether `path` is a module's name, to be run as `python -m` does."""
    task: str = ""
    """In KernelBench's format, the file with `get_inputs`. The script's class `model` is then called once."""
    model: str = "ModelNew"
    marked: tuple[MarkedFunction, ...] = ()
    call_folder: str = ""
    """Where a function's call is saved, to run in place of a script. `path` is then the function's name."""
    last_step: bool = False
    """Whether only its last training step counts."""
    problem: bool = False
    """Whether `path` is the problem file of a CUDA or HIP kernel. `arguments` then change its sizes."""
    extraction_file: str = ""
    """If `path` is a rewrite of a launch, the JSON of its `Extraction`. Its function is then called once."""


@dataclass(frozen=True)
class Machine:
    triton_version: str
    gpu_name: str | None = None
    """As its driver gives it. None if there is no usable GPU."""
    target: str = ""
    sm_count: int = 0
    l2_bytes: int = 0
    """Of one partition, where the GPU has several."""
    dram_bytes: int = 0
    torch_version: str = ""
    driver_version: str = ""
    clock_mhz: float = 0.0
    dram_bandwidth_gb_s: float = 0.0
    """These two are 0 where torch does not give them."""


@dataclass(frozen=True)
class Scaling:
    """The powers of a constant by which a CUDA launch's grid, block and dynamic shared memory grow."""

    constant: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int


@dataclass(frozen=True)
class Launch:
    """A recipe for one distinct launch: run `script` until a call with this `key` comes."""

    script: Script
    key: CallKey
    kernel: str
    tensors: TensorShapes
    scalars: str
    """The values of the other run-time arguments, for people."""
    source: str
    """`file:line` of the kernel."""
    calls: int = 1
    constants: Config = field(default_factory=dict)
    """The kernel's `tl.constexpr` arguments that are plain values, as the script launched it."""
    options: Config = field(default_factory=dict)
    backend_options: tuple[str, ...] = ()
    """The integer options that the target's compiler takes."""
    listed: tuple[Config, ...] = ()
    """The autotuner's configurations that survive its pruning, starting with the one that ran."""
    derived: tuple[str, ...] = ()
    """Constants and options that `triton.heuristics` computes."""
    prunes: bool = False
    """Whether its autotuner has an `early_config_prune`."""
    verifies: bool = False
    """Whether the script has a function of its own that says which results are right."""
    servable: bool = True
    """False for the direct launch of a binary that a library kept."""
    explicit_layouts: bool = False
    """Whether it is written in Gluon, whose source fixes how tiles are spread over warps."""
    in_graph: bool = False
    """Whether it is first made while a CUDA graph is being captured."""
    choices: Mapping[str, tuple[Setting, ...]] = field(default_factory=dict)
    """What `tuner.param` offers to a host function, or what is declared for a CUDA or HIP kernel."""
    marked: MarkedFunction | None = None
    """Set for a host function whose `choices` come from our marks, rather than from `tuner.param`."""
    inner: tuple[str, ...] = ()
    """The fingerprints of the launches that a host function makes."""
    in_host: bool = False
    """Whether a kernel is first launched inside such a function."""
    caller: Caller | None = None
    parameters: tuple[str, ...] = ()
    """The kernel's, in order."""
    family: str = ""
    """The same for calls that differ only in `sizes`."""
    sizes: Sizes = field(default_factory=dict)
    """See `collectors.sizes.Sizes`."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    grid_inputs: Sizes = field(default_factory=dict)
    """What the host may have computed its grid from. Empty unless another grid can be served."""
    grid_terms: tuple[GridTerm, ...] = ()
    stands_in: bool = False
    """Whether `calls` includes some at nearby sizes, because the script makes too many to keep."""
    resized: bool = False
    """Whether the script never made it: it is the call with this `key`, changed to `sizes`."""
    constraints: tuple[str, ...] = ()
    """On the `choices` of a CUDA or HIP kernel."""
    scalings: tuple[Scaling, ...] = ()
    """For such a kernel with no `choices`: how its launch follows its constants."""
    deterministic: bool = False
    """Whether the script had asked torch for deterministic algorithms when it made the launch."""
    ranks: tuple[int, ...] = (0,)
    """The ranks of a distributed script that make the launch."""
    dropped_options: tuple[str, ...] = ()
    """The compiler options that `torch.compile` would not pass on if they were served."""
    outline: CallOutline | None = None

    @property
    def is_cuda(self) -> bool:
        """Whether it is written in CUDA or HIP."""
        return self.key.kind == "cuda"

    @property
    def is_host(self) -> bool:
        return self.key.kind == "host"

    @property
    def fingerprint(self) -> str:
        return self.key.digest

    @property
    def reference(self) -> "LaunchReference":
        sizes = tuple(self.sizes.items()) * self.resized
        return LaunchReference(self.fingerprint, self.grid_terms, sizes, self.scalings)

    @property
    def rule_inputs(self) -> Sizes:
        return rule_inputs(self.sizes, self.grid_inputs, self.key.grid)

    def at(self, sizes: Sizes) -> "Launch":
        """The same call at other sizes. It can be analysed and compiled, but not run."""
        return replace(self, sizes=sizes, resized=True)

    @property
    def signature(self) -> str:
        return format_shapes(self.tensors)

    @property
    def settable(self) -> Config:
        """Every parameter that a configuration may name, with the script's value."""
        return {**self.constants, **self.options} | {
            name: UNSET_OPTIONS[name] for name in self.backend_options if name not in self.options
        }

    @property
    def chosen_by_script(self) -> set[str]:
        """The parameters that describe the script's own choice: all but those that heuristics compute."""
        options = (name for name, value in self.options.items() if (name, value) != ("num_ctas", 1))
        return {*self.constants, *options} - set(self.derived)

    def check_parameters(self, names: Iterable[str], where: str) -> None:
        for name in names:
            if name not in self.settable:
                known = ", ".join(self.settable)
                raise InputError(f"{self.kernel} has no parameter {name!r} (named {where}). It has: {known}.")


@dataclass(frozen=True)
class LaunchReference:
    """All that the process which captured a launch needs to be told of it."""

    fingerprint: str
    grid_terms: tuple[GridTerm, ...]
    sizes: tuple[tuple[str, int], ...]
    scalings: tuple[Scaling, ...] = ()


@dataclass(frozen=True)
class HostStep:
    workload: Workload
    options: Config
    """Those that do not follow the configuration's options of the same names."""


@dataclass(frozen=True)
class Analysis:
    """What a tiling's IR shows. There is no `workload` after a failure, or if the IR cannot be followed."""

    status: Status = Status.OK
    detail: str = ""
    workload: Workload | None = None
    options: Config = field(default_factory=dict)
    """Compiler options that heuristics set for this tiling. For a host function, see `HostStep`."""
    further: tuple[HostStep, ...] = ()
    """A host function's launches after the first."""
    returned: str = ""
    """The shapes and the numbers in a host function's result."""


@dataclass(frozen=True)
class Build:
    """The outcome of a full compile."""

    status: Status = Status.OK
    detail: str = ""
    facts: CompilerFacts | None = None
    digest: str = ""
    """Of the code and the grid. Configurations with the same one make the same launch."""
    summation: Summation | None = None


@dataclass(frozen=True)
class Measurement:
    status: Status = Status.OK
    detail: str = ""
    time_us: float | None = None
    """The median of the launches."""
    spread_us: float | None = None
    """Their interquartile range."""
    method: str = "cold"
    power_w: float | None = None
    conditions: Conditions | None = None
    same_bits: bool = False
    """After a finalist's check: whether its outputs had the bits of the script's own on every input."""

    @property
    def energy_uj(self) -> float | None:
        return self.time_us * self.power_w if self.time_us and self.power_w else None


@dataclass(frozen=True)
class Confirmation:
    """A GPU worker's reply about a finalist."""

    measurement: Measurement
    damaged: bool = False
    """Whether the worker must be replaced."""
    illegal: str | None = None
    """The description of a made-up input on which the baseline faulted, which left the check unfinished."""


def disturbed(time_us: float, spread_us: float) -> bool:
    """Whether timed launches differed so much that the host must have left the GPU waiting."""
    return spread_us > max(1.0, 0.12 * time_us)


def options_of(config: Config) -> Options:
    names = [name for name in Options.__dataclass_fields__ if name in config]
    return Options(**{name: int(config[name]) for name in names})

"""Every request that a command makes of a child process, by the role that answers it, and the replies.

`collectors.roles` has the roles. A tiling is a configuration without its compiler options.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collectors.inputs.journal import Journal
from collectors.isolation.policy import SandboxPolicy
from collectors.process.messages import Request
from collectors.records.completeness import Completeness
from collectors.records.config import Config, ConfigKey
from collectors.records.launch import Launch, LaunchReference
from collectors.records.machine import Machine
from collectors.records.outcomes import Analysis, Build, Confirmation, CpuVerdict, Measurement
from collectors.records.script import Script
from collectors.records.timeline import Timeline
from hardware_specs import GpuSpec
from perfmodel.equivalence.evidence import Evidence, Hazards
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.paths import SizeTests
from perfmodel.operators.operator import Operator
from perfmodel.workload import Footprint

# The roles that a fork server gives its children, as `module:class`.

FORK_SERVER = "collectors.roles.fork_server:ForkServerRole"
PROBE = "collectors.roles.probe:ProbeRole"
CAPTURE_HOST = "collectors.roles.capture_host:CaptureHostRole"
GPU_WORKER = "collectors.roles.gpu_worker:GpuWorkerRole"
CPU_CHECKER = "collectors.roles.cpu_checker:CpuCheckerRole"
WATCHER = "collectors.roles.watcher:WatcherRole"


# Any role.


@dataclass(frozen=True)
class Fork(Request[int]):
    """Start a child on the socket that follows this request. The reply is the child's process id."""

    role: str = ""
    """For a fork server, the child's role. Any other role has one kind of child."""
    gpu_index: int | None = None
    """The only GPU that the child is to see, among those that are visible now."""


@dataclass(frozen=True)
class Reap(Request[int]):
    """Wait for a child that was killed. The reply is its exit status, or minus the signal that ended it."""

    pid: int


# A fork server.


@dataclass(frozen=True)
class Isolate(Request[None]):
    """Hold every later child to a sandbox's policy. Without Landlock, bubblewrap holds the whole server."""

    policy: SandboxPolicy
    with_landlock: bool


@dataclass(frozen=True)
class LimitMemory(Request[None]):
    """Let this process, and each that it forks, allocate only so much more."""

    memory_bytes: int


# A probe.


@dataclass(frozen=True)
class DescribeMachine(Request[Machine]):
    probe_gpu: bool


@dataclass(frozen=True)
class RunMicrobenchmarks(Request[dict[str, float]]):
    """Measure the local GPU's latencies and sustained rates. `gpu` sizes the probes."""

    gpu: GpuSpec


@dataclass(frozen=True)
class CheckReference(Request[Measurement]):
    """Run a whole implementation on the GPU, and compare its results with a reference's."""

    candidate: Script
    reference: Script | None


# A CPU checker.


@dataclass(frozen=True)
class CheckOnCpu(Request[CpuVerdict]):
    """Emulate a whole implementation as compiled for `gpu`, and compare its results with a reference's."""

    candidate: Script
    reference: Script
    gpu: GpuSpec


# A watcher.


@dataclass(frozen=True)
class WatchScripts(Request[Timeline]):
    """Run scripts as their user would, and record what the GPU does."""

    scripts: Sequence[Script]
    kernels: Sequence[str]
    """The names of the kernels that can be tuned."""
    limit_s: float | None
    """For a script that never ends, how long it may run, not counting its compiles and its autotuning."""
    set_up_limit_s: float
    """A script is stopped once its compiles and its autotuning have taken this long."""
    serve: str | None
    """A function, as `module:name`, that is called first to have winners served."""


# A capture host.


@dataclass(frozen=True)
class CaptureReport:
    """The findings of running some scripts."""

    launches: tuple[Launch, ...]
    warnings: tuple[str, ...]
    sources: tuple[str, ...]
    """The files of the first script, and of the modules beside it."""
    failure: str
    """Why the last script stopped early, if it did."""
    operators: tuple[tuple[str, Operator, float], ...]
    """PyTorch's own operators, with their names and numbers of calls, if they were asked for."""
    unmodelled: Mapping[str, int]
    """The calls of the operators for which there is no model, by name."""
    peak_bytes: int
    """The most that the script's tensors took on the GPU, if operators were asked for."""
    steps: int
    """The script's updates of its weights, if its `last_step` was asked for."""
    task_bytes: int
    """The size of the inputs, weights and outputs of a model in KernelBench's format."""
    cut_short_s: float | None
    """If a script was stopped because it made no new launch any more, how long it had run.

    Such a script may never end, so whoever runs it again must stop it too.
    """
    completeness: Completeness
    """Whether a `gated` script made all its launches."""


@dataclass(frozen=True)
class CaptureScripts(Request[CaptureReport]):
    """Run scripts on the real GPU, or on a fake `gpu`, and keep their distinct launches."""

    scripts: Sequence[Script]
    gpu: GpuSpec
    on_gpu: bool
    with_operators: bool
    patience_s: float
    """How long a script may repeat its launches before it is stopped."""
    journal: Journal | None = None
    """Where the host and its compilers note all that they read, if the answer is to be remembered."""


# A compiler. These can be hashed, since answers are remembered. Each reply has an entry for each launch.


@dataclass(frozen=True)
class AboutLaunches:
    """The fields of a question about one configuration of some launches."""

    launches: tuple[LaunchReference, ...]
    config: ConfigKey = ()


@dataclass(frozen=True)
class AnalyseTiling(Request[list[Analysis]], AboutLaunches):
    pass


@dataclass(frozen=True)
class BuildConfig(Request[list[Build]], AboutLaunches):
    pass


@dataclass(frozen=True)
class GatherEvidence(Request[list[Evidence]], AboutLaunches):
    """Find out whether a tiling is the same computation as a tiling that is trusted."""

    against: ConfigKey = ()


@dataclass(frozen=True)
class ChooseChallenge(Request[list[Challenge]], AboutLaunches):
    """Choose the inputs on which a GPU is to compare the tilings that the CPU cannot settle."""


@dataclass(frozen=True)
class FindHazards(Request[list[Hazards]], AboutLaunches):
    pass


@dataclass(frozen=True)
class FindMoves(Request[list[list[Config]]], AboutLaunches):
    """Find the sets of transformations that are worth trying on a configuration."""


@dataclass(frozen=True)
class FindSizeTests(Request[list[SizeTests]], AboutLaunches):
    pass


@dataclass(frozen=True)
class FindDerivedValues(Request[list[list[str]]], AboutLaunches):
    pass


@dataclass(frozen=True)
class FindFreeIntegers(Request[list[list[str]]], AboutLaunches):
    pass


@dataclass(frozen=True)
class FindPruned(Request[list[bool]]):
    """Say, for each configuration, whether the script rules it out."""

    call_digest: str
    configs: Sequence[Config]


# A GPU worker.


@dataclass(frozen=True)
class TakeSnapshots(Request[list[str]]):
    """Run the launches' scripts once, and copy as many launches as fit. The reply has their call digests."""

    launches: Sequence[Launch]


@dataclass(frozen=True)
class Opened:
    """The outcome of opening a launch, which runs the script's own configuration."""

    time_us: float = 0.0
    refusal: str | None = None
    """Why no candidate can be checked, if so."""
    damaged: bool = False
    """Whether the script's own configuration failed, so that the worker must be replaced."""
    no_room: bool = False
    """Whether the GPU had no memory for the launch's copies."""


@dataclass(frozen=True)
class OpenLaunch(Request[Opened]):
    """Make a launch ready to be measured. Several may be open at once."""

    launch: Launch
    footprint: Footprint | None
    roundings: tuple[str, ...]
    """The narrow types that the kernel computes in, which set the tolerance."""
    self_contained: bool
    """Whether the kernel touches only its arguments, so that a snapshot can stand for the launch."""


@dataclass(frozen=True)
class ReleaseCopy(Request[None]):
    """Close one launch that was opened from its snapshot, and free its memory."""

    call_digest: str


@dataclass(frozen=True)
class ReleaseLaunches(Request[None]):
    """Close all open launches, and free their memory."""


@dataclass(frozen=True)
class MeasureConfig(Request[tuple[list[Measurement], bool]]):
    """Check a configuration, and time it by each method. The reply's flag says if the worker is damaged."""

    call_digest: str
    config: Config
    methods: Sequence[str]
    brief: bool


@dataclass(frozen=True)
class ConfirmConfig(Request[Confirmation]):
    """Check a finalist many times over, and on the made-up inputs of any challenge."""

    call_digest: str
    config: Config
    challenge: Challenge | None


@dataclass(frozen=True)
class CompileConfig(Request[Measurement]):
    """Compile a configuration without running it. The reply has only a status."""

    call_digest: str
    config: Config


@dataclass(frozen=True)
class CompareConfigs(Request[list[list[Measurement]]]):
    """Time working configurations in turn. The reply has each one's rounds."""

    call_digest: str
    configs: Sequence[Config]
    method: str

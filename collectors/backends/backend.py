"""The interface of a backend: one kind of thing that can be tuned.

There are three: a Triton kernel, a host function that is tuned whole, and a CUDA or HIP kernel. A backend has
a part for each kind of process, since each can afford other imports:

- In a child process that runs the user's script, the classes of this file capture, key, analyse, build and
  launch. `registry.py` lists the implementations.
- In the command's process, `tuner.backends.backend.TuningBackend` finds the space.
- In the user's own process, `serving.py` puts winners in place of the script's choices.

`tests/collectors/test_backends.py` holds all three parts of every backend to this contract.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol, Self

from collectors.backends.examiner import Examiner
from collectors.records.call_key import CallKey
from collectors.records.config import Config
from collectors.records.launch import Launch, LaunchReference
from collectors.records.outcomes import Analysis, Build
from collectors.records.script import Script
from collectors.runtime.arguments import Tensor, TensorMap
from hardware_specs import GpuSpec
from perfmodel.equivalence.emulated import EmulatedLaunch
from perfmodel.equivalence.evidence import Evidence, Hazards
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.paths import SizeTests
from perfmodel.workload import Footprint


class PreparedLaunch(NamedTuple):
    """A configuration whose binary is loaded. Both functions are quick, to stay ahead of the GPU."""

    first: Callable[[], object]
    """Makes the launch whose outputs are checked."""
    again: Callable[[], object]
    """Makes each further launch, to be timed."""


class LiveCall(ABC):
    """A call in progress, with its real tensors. It can be repeated in any configuration.

    A call never changes: methods return copies. A value that a configuration lacks is the script's.
    Any method may raise what the script's code or the compiler raises.
    """

    arguments: dict[str, Any]
    """By the names of the parameters."""

    allocates = True
    """Whether a configuration may itself be to blame when the GPU runs out of memory."""
    preparing_writes = True
    """Whether `prepare` may change the tensors, which must then be restored."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the kernel or the function."""

    @abstractmethod
    def key(self) -> CallKey:
        """Return the call's identity, which is the same in every process. No tensor's contents are read."""

    @abstractmethod
    def with_tensors(self, change: TensorMap) -> Self:
        """Return the same call with each tensor replaced."""

    @abstractmethod
    def prepare(self, config: Config) -> PreparedLaunch:
        """Compile and load a configuration."""

    def for_measuring(self, footprint: Footprint | None) -> tuple[Self, Footprint | None]:
        """Return the call to measure, and as much of its analysed footprint as the output check may trust.

        Raises Uncheckable if the call cannot be measured.
        """
        return self, footprint

    def compile(self, config: Config) -> None:  # noqa: B027
        """Compile a configuration ahead of `prepare`, where that takes long enough to be taken for a hang."""

    def trial(self, config: Config) -> AbstractContextManager[None]:
        """Return a context in which the script's hooks for a trial of a configuration are in force."""
        return nullcontext()

    def constant_names(self) -> Collection[str]:
        """Return the arguments whose very values are part of the key, even if they are floats."""
        return ()

    @property
    def judges_results(self) -> bool:
        """Whether `script_fault` takes the place of the comparison with the baseline's outputs."""
        return False

    def script_fault(self) -> str | None:
        """Say why the script's own check refuses what the last launch left in the tensors, if it does."""
        return None


class Recording(ABC):
    """A captured call, kept without its tensors. It analyses and compiles configurations with no GPU.

    A compiler's refusal is a result with a status, never an exception. A tiling is a configuration without
    its compiler options.
    """

    launch: Launch

    runs_torch_operators = False
    """Whether its methods run the script's torch code, which must then be dispatched as usual."""

    def as_referred_to(self, reference: LaunchReference) -> "Recording":
        """Return the recording with the sizes and the geometry that the command has given its launch."""
        return self

    @abstractmethod
    def analyse(self, tiling: Config) -> Analysis:
        """Work out what a tiling does, as cheaply as the language allows."""

    @abstractmethod
    def build(self, config: Config, gpu: GpuSpec) -> Build:
        """Compile a configuration in full, and read its resources from the binary."""

    @abstractmethod
    def evidence(self, examiner: Examiner, tiling: Config, against: Config) -> Evidence:
        """Find out, as far as the CPU can, whether a tiling computes the same as the tiling `against`."""

    @abstractmethod
    def challenge(self, examiner: Examiner) -> Challenge:
        """Return the inputs on which a GPU is to compare the tilings that the CPU cannot settle."""

    def hazards(self, examiner: Examiner, tiling: Config) -> Hazards:
        """Return what a tiling risks by itself, such as going out of bounds."""
        return Hazards()

    def moves(self, config: Config, gpu: GpuSpec) -> list[Config]:
        """Return the sets of transformations that are worth trying on a configuration."""
        return []

    def size_tests(self, tiling: Config) -> SizeTests:
        """Return the tests that a tiling's code makes of the call's sizes."""
        return SizeTests()

    def derived_values(self, tiling: Config) -> list[str]:
        """Return, as text, the values that the script computes from a tiling."""
        return []

    def free_integers(self) -> set[str]:
        """Return the arguments that are seeds or raw addresses, on which no choice depends."""
        return set()

    def data_arguments(self) -> set[str]:
        """Return the run-time arguments whose values are known to steer no address, loop, branch or grid."""
        return set()

    def is_pruned(self, config: Config) -> bool:
        """Return whether the script rules a configuration out."""
        return False


class KernelRecording(Recording):
    """The recording of a single kernel. Its evidence comes from emulating the kernel's code."""

    reference: LaunchReference
    """Tells this recording from those of the same call at other sizes, in an examiner's memory."""

    @abstractmethod
    def emulated(self, tiling: Config) -> EmulatedLaunch:
        """Return a tiling in a form that runs on the CPU. Raises CandidateFailed if it does not compile."""

    def evidence(self, examiner: Examiner, tiling: Config, against: Config) -> Evidence:
        declared = bool(self.launch.user_choices)
        return examiner.evidence(self.reference, self.emulated, tiling, against, declared)

    def challenge(self, examiner: Examiner) -> Challenge:
        return examiner.challenge(self.reference, self.emulated)

    def hazards(self, examiner: Examiner, tiling: Config) -> Hazards:
        return examiner.hazards(self.reference, self.emulated, tiling)


class TooManyLaunches(BaseException):
    """Ends a capture, with a verb phrase that says why. It is no `Exception`, so scripts do not catch it."""


class CaptureLog(Protocol):
    """The state that the recorders of all backends share during a capture."""

    gpu: GpuSpec
    on_gpu: bool
    """If False, the GPU is faked, and kernels are skipped."""
    script: Script
    """The script that is running now."""

    def note_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Note that a kernel takes these tensors, so that they count as being on the GPU."""

    def recording_of(self, call_digest: str) -> Recording:
        """Return the recording of a kernel's launch that has been made."""

    def note_new(self, launch: Launch) -> None:
        """Note that a launch has been recorded, which shows that the script is not yet repeating itself."""

    def count_call(self, call_digest: str) -> None:
        """Count one call of a recorded launch."""

    def count_kernel_call(self, call_digest: str) -> bool:
        """Count one launch of a kernel. Return whether it is made inside another recorded call.

        Raises SystemExit if the script is to stop.
        """


class CallRecorder(ABC):
    """Keeps one backend's distinct calls while scripts run, without keeping their tensors alive."""

    @abstractmethod
    def recordings(self) -> Mapping[str, Recording]:
        """Return the distinct calls so far by their call digests, in the order in which they came."""

    def note_inner(self, call_digest: str) -> bool:
        """Return whether the kernel launch in progress is inside one of these calls, and if so note that."""
        return False

    def refusals(self) -> Collection[str]:
        """Return why calls were passed over, as sentences for the user."""
        return ()

    def warnings(self) -> Collection[str]:
        """Return any other sentences for the user."""
        return ()


CallHandler = Callable[[LiveCall, Callable[[], Any]], Any]
"""Receives a call, and a function that lets the script make it. It returns what that function returns."""


class Backend(ABC):
    """Hooks the libraries through which scripts make one kind of call. A hook replaces the one before."""

    takes_snapshots = False
    """Whether a call can be copied with `snapshot`, and measured after its script has ended."""

    @abstractmethod
    def start_recording(self, log: CaptureLog) -> CallRecorder:
        """Record this process's calls from now on."""

    @abstractmethod
    def intercept(self, handler: CallHandler) -> None:
        """Show `handler` each call from now on, before it is made."""

    @abstractmethod
    def as_launch(self, call: LiveCall, launch: Launch) -> LiveCall | None:
        """Return a call ready to be measured as one of this backend's launches, or None if it is another."""

    def snapshot(self, call: LiveCall) -> LiveCall:
        """Return a copy of a call that owns copies of its tensors."""
        raise NotImplementedError

    def from_snapshot(self, snapshot: LiveCall, launch: Launch) -> LiveCall:
        """Return a snapshot with what has been learnt about its launch since it was taken."""
        raise NotImplementedError

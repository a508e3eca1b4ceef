"""What all stages of one run share, and the hooks through which a run reports its progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from collectors.devices.factory import DeviceFactory
from collectors.records.launch import Launch
from collectors.records.machine import Machine
from collectors.worker_pool import Capture
from hardware_specs import GpuSpec
from surrogate.llm.client import Client
from surrogate.llm.forecaster import Forecaster
from tuner.results import Decision, Profile, Trial
from tuner.search.predictor import Predictor
from tuner.store.database import Store, StoredTime
from tuner.tuning.program.profile import ProgramProfile
from tuner.tuning.request import RunRequest


class Observer:
    """A receiver of a run's progress. Every hook does nothing by default."""

    def begin(self, headline: str) -> None:
        """Receive the sentence that says whether the run measures or predicts, and for which GPU."""

    def profiled(self, profile: Profile) -> None:
        """Receive where the program's time goes, before anything is tuned."""

    def planned(self, launches: int) -> None:
        """Learn how many launches will take their turn."""

    def sampled(self, kernel: str, chosen: int, shapes: int) -> None:
        """Learn that only `chosen` of a kernel's `shapes` will be tuned."""

    def kernel(self, launch: Launch, budget: int) -> None:
        """Learn that work on a launch begins. The trials that follow are this launch's."""

    def stage(self, description: str) -> None:
        """Receive a few words on what the run is doing now."""

    def resumed(self, trials: Sequence[Trial]) -> None:
        """Receive the trials that the current launch takes over from an earlier run."""

    def revisit(self, launch: Launch, budget: int, trials: Sequence[Trial]) -> None:
        """Learn that the trials that follow are again those of a launch which has `trials` already."""

    def trial(self, trial: Trial) -> None:
        """Receive the result of trying one configuration."""

    def decided(self, launch: Launch, decisions: Sequence[Decision]) -> None:
        """Receive, when the run ends, why each candidate of a launch was compiled, measured or dropped."""


class Mode(StrEnum):
    """Where a run's times come from."""

    MEASURED = "measured"
    """From a GPU."""
    REPLAYED = "replayed"
    """From a recorded table, which stands in for a GPU."""
    PREDICTED = "predicted"
    """From the model alone. Nothing is tried, and nothing is stored."""

    @property
    def has_trials(self) -> bool:
        """Whether configurations are tried on a device, and the results stored."""
        return self != Mode.PREDICTED


class PastTimes:
    """Times from outside the store that may steer a search.

    They come from the files of `--from`. A replay does not read the store, so it adds its trials here, for
    the searches of its later shapes.
    """

    def __init__(self) -> None:
        self._times: list[StoredTime] = []

    def add(self, times: Iterable[StoredTime]) -> None:
        self._times += times

    def __iter__(self) -> Iterator[StoredTime]:
        return iter(self._times)


@dataclass(frozen=True)
class RunContext:
    """The settled facts of one run, and the services that its stages use."""

    request: RunRequest
    deadline: float
    """The `time.monotonic()` at which the run is to end."""
    mode: Mode
    machine: Machine
    capture: Capture
    """The launches that the script made, and the compiler that knows them."""
    sampled_families: frozenset[str]
    """The kernels, by family, of which only a few shapes are tuned. Those shapes share one budget."""
    profile: ProgramProfile | None
    """The program's run under a profiler, if it has a steady state."""

    predictor: Predictor
    device_factory: DeviceFactory
    opened_store: Store | None
    """Read it through `store`. A run that only predicts opens none, so that it leaves no file."""
    past_times: PastTimes
    llm_client: Client | None
    llm_forecaster: Forecaster | None
    observer: Observer
    warn: Callable[[str], None]
    """Adds a sentence to the warnings of the run's result."""

    @property
    def gpu(self) -> GpuSpec:
        return self.predictor.gpu

    @property
    def store(self) -> Store:
        """The store of results, which exists only if `mode.has_trials`."""
        assert self.opened_store
        return self.opened_store

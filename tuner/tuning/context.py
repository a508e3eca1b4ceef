"""The state that the launches of one run share, and the hooks that report its progress."""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.devices.factory import DeviceFactory
from collectors.process.worker_pool import Capture
from collectors.records.launch import Launch
from collectors.records.machine import Machine
from hardware_specs import GpuSpec
from surrogate.llm.client import Client
from surrogate.llm.forecaster import Forecaster
from surrogate.model.kernel_model import Model
from tuner.results import Decision, Trial
from tuner.search.predictor import Predictor
from tuner.store.database import Store, StoredTime
from tuner.tuning.request import RunRequest


class Observer:
    """Receives a run's progress. Every hook does nothing by default."""

    def begin(self, headline: str) -> None: ...

    def sampled(self, kernel: str, chosen: int, shapes: int) -> None: ...

    def kernel(self, launch: Launch, budget: int) -> None: ...

    def stage(self, description: str) -> None: ...

    def resumed(self, trials: Sequence[Trial]) -> None: ...

    def revisit(self, launch: Launch, budget: int, trials: Sequence[Trial]) -> None: ...

    def trial(self, trial: Trial) -> None: ...

    def decided(self, launch: Launch, decisions: Sequence[Decision]) -> None: ...


@dataclass(frozen=True)
class RunContext:
    """What all launches of one run share. With no `store`, nothing is measured."""

    request: RunRequest
    gpu: GpuSpec
    model: Model
    capture: Capture
    device_factory: DeviceFactory
    machine: Machine
    store: Store | None
    history: list[StoredTime]
    """Earlier results for warm starts. A replay appends its own, since it does not read the store."""
    observer: Observer
    warnings: list[str]
    client: Client | None
    forecaster: Forecaster | None

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.capture.compiler, self.gpu, self.model, self.request.method)

"""`predict --from`: pairs earlier measurements with their forecasts, to correct a new forecast."""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.process.worker_pool import Capture, WorkerPool
from collectors.records.config import Config
from collectors.records.launch import Launch
from hardware_specs import GpuSpec, SpecError
from surrogate.model.anchor import Anchor
from surrogate.model.kernel_model import Model
from tuner.search.predictor import Predictor
from tuner.store.database import StoredTime

MAX_ANCHORS = 5


@dataclass
class Anchors:
    """Finds the anchors of a launch. It captures the script once for each GPU that was measured."""

    results: Sequence[StoredTime]
    workers: WorkerPool
    model: Model

    def __post_init__(self) -> None:
        self._captures: dict[str, Capture] = {}

    def find(self, launch: Launch, config: Config) -> list[Anchor]:
        identity = (launch.kernel, launch.signature)
        cold = (result for result in self.results if result.timing == "cold")
        matching = [result for result in cold if (result.kernel, result.signature) == identity]
        anchors = []
        for name in sorted({result.gpu for result in matching}):
            results = [result for result in matching if result.gpu == name]
            anchors += self._on_gpu(_spec(name), launch, config, results)
        return anchors

    def _on_gpu(
        self, gpu: GpuSpec, launch: Launch, config: Config, results: list[StoredTime]
    ) -> list[Anchor]:
        if gpu.name not in self._captures:
            self._captures[gpu.name] = self.workers.capture(launch.script, gpu, on_gpu=False)
        capture, wanted = self._captures[gpu.name], {**launch.settable, **config}
        launches = (other for other in capture.launches if other.kernel == launch.kernel)
        if not (same := next((other for other in launches if other.signature == launch.signature), None)):
            return []

        def differences(result: StoredTime) -> int:
            return sum(wanted[name] != value for name, value in result.config.items())

        usable = [result for result in results if result.config.keys() <= wanted.keys() & same.settable]
        anchors = []
        for result in sorted(usable, key=lambda result: (differences(result), result.time_us))[:MAX_ANCHORS]:
            pool = Predictor(capture.compiler, gpu, self.model).pool_of_rows(same, [result.config])
            pool.compile([candidate := pool.add([result.config])[0]])
            if candidate.estimate and not candidate.rejection:
                same_config = not differences(result)
                anchors.append(Anchor(gpu, candidate.estimate.time_us, result.time_us, same_config))
                if same_config:
                    break
        return anchors


def _spec(name: str) -> GpuSpec:
    try:
        return read_gpu(name)
    except SpecError:
        try:
            return read_gpu(f"{name}.toml")
        except SpecError:
            raise InputError(
                f"the results come from the {name}, which has no spec. Run `tuner calibrate` there, "
                f"and put its file here as {name}.toml."
            ) from None

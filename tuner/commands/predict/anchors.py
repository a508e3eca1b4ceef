"""Finds the anchors for `tuner predict --from`, with which earlier measurements correct a new forecast.

An anchor pairs a time that was measured for the same launch, on any GPU, with the model's forecast of that
very measurement. A part of the model's error there is expected to recur on the GPU that is being predicted.
"""

from collections.abc import Sequence

from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.worker_pool import Capture, WorkerPool
from hardware_specs import GpuSpec, SpecError
from surrogate.model.anchor import Anchor
from surrogate.model.kernel_model import Model
from tuner.search.predictor import Predictor
from tuner.store.database import StoredTime

MAX_ANCHORS = 5
"""The most anchors from one GPU."""


class AnchorFinder:
    """The source of anchors for one script. It captures the script once for each GPU that was measured."""

    def __init__(self, results: Sequence[StoredTime], workers: WorkerPool, model: Model) -> None:
        self._results = results
        self._workers = workers
        self._model = model
        self._captures: dict[str, Capture] = {}

    def find(self, launch: Launch, config: Config) -> list[Anchor]:
        """Return the anchors for one configuration, from cold times of the same kernel and tensors."""
        results_by_gpu: dict[str, list[StoredTime]] = {}
        for result in self._results:
            is_same_call = result.kernel == launch.kernel and result.signature == launch.signature
            if is_same_call and result.timing == "cold":
                results_by_gpu.setdefault(result.gpu, []).append(result)
        anchors = []
        for gpu_name in sorted(results_by_gpu):
            anchors += self._anchors_on(_spec_of(gpu_name), launch, config, results_by_gpu[gpu_name])
        return anchors

    def _anchors_on(
        self, gpu: GpuSpec, launch: Launch, config: Config, results: Sequence[StoredTime]
    ) -> list[Anchor]:
        """Return one GPU's anchors: the same configuration if it was measured, or else the nearest few."""
        if gpu.name not in self._captures:
            self._captures[gpu.name] = self._workers.capture(launch.script, gpu, on_gpu=False)
        capture = self._captures[gpu.name]
        launch_there = _same_call(launch, capture)
        if not launch_there:
            return []
        wanted = {**launch.settable, **config}

        def differences(result: StoredTime) -> int:
            return sum(wanted[name] != value for name, value in result.config.items())

        known_names = wanted.keys() & launch_there.settable.keys()
        usable = [result for result in results if result.config.keys() <= known_names]
        usable.sort(key=lambda result: (differences(result), result.time_us))
        predictor = Predictor(capture.compiler, gpu, self._model)
        anchors = []
        for result in usable[:MAX_ANCHORS]:
            pool = predictor.pool_of_rows(launch_there, [result.config])
            [candidate] = pool.candidates
            pool.compile([candidate])
            if not candidate.estimate or candidate.rejection:
                continue
            is_same_config = differences(result) == 0
            anchors.append(Anchor(gpu, candidate.estimate.time_us, result.time_us, is_same_config))
            if is_same_config:
                break
        return anchors


def _same_call(launch: Launch, capture: Capture) -> Launch | None:
    """Return the launch of the same kernel on the same tensors, in a capture for another GPU."""
    for other in capture.launches:
        if other.kernel == launch.kernel and other.signature == launch.signature:
            return other
    return None


def _spec_of(gpu_name: str) -> GpuSpec:
    """Return a built-in GPU's spec, or else that in the working folder's file of the GPU's name."""
    for source in (gpu_name, f"{gpu_name}.toml"):
        try:
            return read_gpu(source)
        except SpecError:
            continue
    raise InputError(
        f"the results come from the {gpu_name}, which has no spec. Run `tuner calibrate` there, "
        f"and put its file here as {gpu_name}.toml."
    )

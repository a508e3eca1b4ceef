"""`predict --from`: sets each earlier result beside its own forecast."""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.capture import Capture, Workshop
from collectors.errors import InputError
from collectors.files.specs import read_gpu
from collectors.launch import Config, Launch
from hardware_specs import GpuSpec, SpecError
from surrogate.anchor import Anchor
from surrogate.model import Model
from tuner.search.pool import Pool
from tuner.search.space import space_of_rows
from tuner.store import Timed

MOST_ANCHORS = 5


@dataclass
class Anchors:
    """A forecast for the GPU that was measured needs the script captured for that GPU."""

    results: Sequence[Timed]
    workshop: Workshop
    model: Model

    def __post_init__(self) -> None:
        self._captures: dict[str, Capture] = {}

    def find(self, launch: Launch, config: Config) -> list[Anchor]:
        identity = (launch.kernel, launch.signature)
        cold = (each for each in self.results if each.timing == "cold")
        own = [each for each in cold if (each.kernel, each.signature) == identity]
        return [
            anchor
            for name in sorted({each.gpu for each in own})
            for anchor in self._on_gpu(
                _spec(name), launch, config, [each for each in own if each.gpu == name]
            )
        ]

    def _on_gpu(self, gpu: GpuSpec, launch: Launch, config: Config, results: list[Timed]) -> list[Anchor]:
        if gpu.name not in self._captures:
            self._captures[gpu.name] = self.workshop.capture(launch.script, gpu, on_gpu=False)
        capture, wanted = self._captures[gpu.name], {**launch.settable, **config}
        twins = [
            each
            for each in capture.launches
            if (each.kernel, each.signature) == (launch.kernel, launch.signature)
        ]

        def differences(result: Timed) -> int:
            return sum(wanted[name] != value for name, value in result.config.items())

        usable = [
            each for each in results if twins and each.config.keys() <= wanted.keys() & twins[0].settable
        ]
        anchors = []
        for result in sorted(usable, key=lambda each: (differences(each), each.time_us))[:MOST_ANCHORS]:
            space = space_of_rows([result.config], result.config)
            pool = Pool(twins[0], space, capture.compiler, gpu, self.model)
            pool.compile([candidate := pool.add([result.config])[0]])
            if candidate.estimate and not candidate.rejection:
                anchors.append(
                    Anchor(gpu, candidate.estimate.time_us, result.time_us, not differences(result))
                )
                if anchors[-1].same_config:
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

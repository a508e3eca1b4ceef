"""`predict --from`: reads earlier results, and sets each beside its own forecast."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.capture import Capture, Workshop
from collectors.errors import InputError
from collectors.launch import Config, Launch
from collectors.text import read_text
from hardware_specs import GpuSpec, SpecError, load_gpu
from surrogate.anchor import Anchor
from surrogate.model import Model
from tuner.search.pool import Pool
from tuner.search.space import space_of_rows
from tuner.store import DEFAULT_PATH, Timed, locate, read_times

MOST_BYTES = 64 * 2**20
MOST_ANCHORS = 5


def read_results(path: Path) -> list[Timed]:
    """From the output of `tuner run --json`, a result store, or a folder that holds one."""
    path = locate(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a .tuner folder, or the output of `tuner run --json`.")
    found = read_times(path) if path.suffix == DEFAULT_PATH.suffix else _read_document(path)
    if not found:
        raise InputError(f"{path} holds no measured time. Run `tuner run` on a GPU first.")
    return found


def _read_document(path: Path) -> list[Timed]:
    text = read_text(path, "results", MOST_BYTES)
    try:
        document = json.loads(text)
        return [
            Timed(
                *(str(document["gpu"]), kernel["name"], kernel["signature"], dict(trial["config"]), time_us),
                forecast_us=max(0.0, float(trial.get("forecast_us") or 0.0)) or None,
                timing=str(document.get("timing", "cold")),
            )
            for kernel in document["kernels"]
            for trial in kernel["trials"]
            if trial["status"] == "ok" and 0 < (time_us := float(trial["time_us"])) < math.inf
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not the output of `tuner run --json`. Give that, or a .tuner folder."
        ) from None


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
        return load_gpu(name)
    except SpecError:
        try:
            return load_gpu(f"{name}.toml")
        except SpecError:
            raise InputError(
                f"the results come from the {name}, which has no spec. Run `tuner calibrate` there, "
                f"and put its file here as {name}.toml."
            ) from None

"""A script, captured for one GPU that need not be present."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike

from collectors.capture import Capture, Workshop, find_script
from collectors.errors import InputError
from collectors.files.specs import read_gpu
from collectors.launch import Config, Launch
from hardware_specs import GpuSpec
from surrogate.model import Model
from surrogate.storage import choose_model
from tuner.predicting.answers import Answer, Kernel
from tuner.search.overrides import check_overrides, typed_overrides
from tuner.search.pool import Candidate, Pool
from tuner.search.prediction import expected_pick, script_pool
from tuner.search.space import Space

File = str | PathLike[str]


@dataclass(frozen=True)
class Study:
    workshop: Workshop
    capture: Capture
    gpu: GpuSpec
    model: Model

    def pool(self, launch: Launch, space: Space) -> Pool:
        return Pool(launch, space, self.capture.compiler, self.gpu, self.model)

    def own_pool(self, launch: Launch, config: Config) -> Pool:
        """What the script lists, with the values of `config` that concern this launch."""
        changes = {name: values[0] for name, values in typed_overrides(_as_overrides(config), launch).items()}
        return script_pool(launch, changes, self.capture.compiler, self.gpu, self.model)

    def chosen(self, launch: Launch, config: Config) -> tuple[Pool, Candidate]:
        pool = self.own_pool(launch, config)
        return pool, expected_pick(pool)

    def answer(self, work: Callable[[Launch], Kernel]) -> Answer[Kernel]:
        return Answer(self.gpu.name, tuple(map(work, self.capture.launches)), self.capture.warnings)


@contextmanager
def studied(
    script: File,
    gpu: File,
    arguments: Sequence[str],
    kernel: str | None,
    config: Config,
    model: File | None,
    operators: bool = False,
) -> Iterator[Study]:
    recipe, spec = find_script(str(script), tuple(map(str, arguments))), read_gpu(str(gpu))
    chosen = choose_model(model)
    with Workshop() as workshop:
        chosen.warm_up()  # While the first child imports torch.
        capture = workshop.capture(recipe, spec, on_gpu=False, kernel=kernel, operators=operators)
        if not capture.launches and (config or not operators):
            raise InputError(
                f"{script} launches no Triton kernel. `tuner predict` with no --config covers its operators."
            )
        if config:
            check_overrides(_as_overrides(config), capture.launches)
        yield Study(workshop, capture, spec, chosen)


def _as_overrides(config: Config) -> dict[str, list[str]]:
    return {name: [str(value)] for name, value in config.items()}

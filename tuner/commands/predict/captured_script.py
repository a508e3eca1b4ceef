"""A script, captured for one GPU that need not be present."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from collectors.capture.find_script import find_script
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.process.worker_pool import Capture, WorkerPool
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.marks import MarkedFunction
from collectors.records.script import Script
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from surrogate.model.storage import choose_model
from tuner.backends.registry import with_geometry
from tuner.commands.predict.answers import Answer, KernelEntry
from tuner.imports import import_ours
from tuner.search.predictor import PooledCandidate, Predictor
from tuner.space.overrides import check_overrides, typed_overrides

File = str | PathLike[str]
ScriptOrFunction = File | Callable[..., Any]


@dataclass(frozen=True)
class CapturedScript:
    workers: WorkerPool
    capture: Capture
    gpu: GpuSpec
    model: Model

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.capture.compiler, self.gpu, self.model)

    def chosen(self, launch: Launch, config: Config) -> PooledCandidate:
        """Return the script's expected pick, with the values of `config` that apply to this launch."""
        changes = {name: values[0] for name, values in typed_overrides(_as_overrides(config), launch).items()}
        return self.predictor.expected_pick(launch, changes)

    def answer(self, describe: Callable[[Launch], KernelEntry]) -> Answer[KernelEntry]:
        return Answer(self.gpu.name, tuple(map(describe, self.capture.launches)), self.capture.warnings)


@contextmanager
def capture_script(
    script: ScriptOrFunction,
    gpu: File,
    arguments: Sequence[Any],
    kernel: str | None,
    config: Config,
    model: File | None,
    operators: bool = False,
    hosts: bool = False,
    vary: bool = False,
    marked: tuple[MarkedFunction, ...] = (),
    last_step: bool = False,
) -> Iterator[CapturedScript]:
    """With `vary` or a `config`, grids that the host computed follow the block sizes."""
    with ExitStack() as stack:
        recipe, spec = stack.enter_context(_script_of(script, arguments)), read_gpu(str(gpu))
        chosen, workers = choose_model(model), stack.enter_context(WorkerPool())
        recipe = replace(recipe, marked=marked, last_step=last_step)
        capture = workers.capture_all([recipe], spec, False, kernel, hosts, operators)
        if not capture.launches and (config or not operators):
            raise InputError(
                f"{recipe.path} launches no Triton kernel. `tuner predict` with no --config covers its "
                "operators."
            )
        if config:
            check_overrides(_as_overrides(config), capture.launches)
        if config or vary:
            capture = replace(capture, launches=with_geometry(capture.launches, capture.compiler))
        yield CapturedScript(workers, capture, spec, chosen)


def _script_of(script: ScriptOrFunction, arguments: Sequence[Any]) -> AbstractContextManager[Script]:
    if not callable(script):
        return nullcontext(find_script(str(script), tuple(map(str, arguments))))
    if not isinstance(arguments, tuple | list):
        raise InputError(f"arguments is a {type(arguments).__name__}. Give a tuple, such as (x,).")
    # It imports torch, which whoever has a function has loaded already.
    return import_ours("collectors.capture.call_pickling").saved_call(script, arguments)  # type: ignore[no-any-return]


def _as_overrides(config: Config) -> dict[str, list[str]]:
    return {name: [str(value)] for name, value in config.items()}

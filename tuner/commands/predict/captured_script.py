"""Captures a script for the commands that only predict: it runs in a child process, on a fake GPU.

The capture holds the script's launches, which are the distinct calls of its kernels, and a compiler that can
analyse and compile them for that GPU. No kernel runs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from typing import TypeVar

from collectors.capture.find_script import find_script
from collectors.compile.scheduler import MAX_THREADS
from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.process.standby import standby_fork_server
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.marks import MarkedFunction
from collectors.records.script import Script
from collectors.worker_pool import Capture, WorkerPool
from hardware_specs import GpuSpec
from surrogate.model.kernel_model import Model
from surrogate.model.storage import choose_model
from tuner.backends.registry import infer_space, with_geometry
from tuner.commands.predict.answers import Answer, KernelEntry
from tuner.imports import import_ours
from tuner.search.pool import CandidatePool
from tuner.search.predictor import PooledCandidate, Predictor
from tuner.space.overrides import check_overrides, typed_overrides

File = str | PathLike[str]
ScriptOrFunction = File | Callable[..., object]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class CapturedScript:
    """A script's launches for one GPU, with the means to forecast them."""

    workers: WorkerPool
    capture: Capture
    gpu: GpuSpec
    model: Model

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.capture.compiler, self.gpu, self.model)

    def pool_of_inferred_space(self, launch: Launch) -> CandidatePool:
        """Return an empty pool for the configurations that are safe to consider with no GPU."""
        return self.predictor.pool(launch, infer_space(launch, self.capture.compiler, self.gpu, {}))

    def chosen(self, launch: Launch, config: Config) -> PooledCandidate:
        """Return the script's expected pick, with the values of `config` that apply to this launch."""
        overrides = typed_overrides(_as_overrides(config), launch)
        changes = {name: values[0] for name, values in overrides.items()}
        return self.predictor.expected_pick(launch, changes)

    def compiled_list(self, launch: Launch) -> CandidatePool:
        """Return a pool of all the configurations that the script lists, compiled."""
        pool = self.predictor.pool_of_script(launch)
        pool.compile(pool.candidates)
        return pool

    def side_by_side(self, work: Callable[[Launch], _Result], launches: Sequence[Launch]) -> list[_Result]:
        """Do some work for each launch. While one waits for a compiler, the next uses the other cores."""
        compiler = self.capture.compiler
        if len(launches) <= 1:
            return list(map(work, launches))
        return compiler.turns.map(work, launches, at_once=min(compiler.workers + 1, MAX_THREADS))

    def answer(self, describe: Callable[[Launch], KernelEntry]) -> Answer[KernelEntry]:
        """Return an answer with one entry for each launch."""
        kernels = tuple(self.side_by_side(describe, self.capture.launches))
        return Answer(gpu=self.gpu.name, kernels=kernels, warnings=self.capture.warnings)


@contextmanager
def capture_script(
    script: ScriptOrFunction,
    gpu: File,
    arguments: Sequence[object],
    kernel: str | None,
    config: Config,
    model: File | None,
    *,
    operators: bool = False,
    hosts: bool = False,
    vary: bool = False,
    marked: tuple[MarkedFunction, ...] = (),
    last_step: bool = False,
) -> Iterator[CapturedScript]:
    """Capture a script, or a call of a function, and close the child processes afterwards.

    - `kernel` keeps only the launches of that name.
    - `config` has values that the caller will set. They are checked against the launches.
    - `operators` also records PyTorch's own operators, and `last_step` only the last training step.
    - `hosts` also records the functions that launch kernels. `marked` are such functions with stored winners.
    - With `vary` or a `config`, a grid that the host computed is made to follow the block sizes.
    """
    with ExitStack() as stack:
        recipe = stack.enter_context(_script_of(script, arguments))
        recipe = replace(recipe, marked=marked, last_step=last_step)
        spec = read_gpu(str(gpu))
        loaded_model = choose_model(model)
        workers = stack.enter_context(WorkerPool(fork_server=standby_fork_server()))
        capture = workers.capture_all(
            [recipe], spec, on_gpu=False, kernel=kernel, hosts=hosts, operators=operators
        )
        if not capture.launches and (config or not operators):
            raise InputError(
                f"{recipe.path} launches no Triton kernel. `tuner predict` with no --config covers its "
                "operators."
            )
        if config:
            check_overrides(_as_overrides(config), capture.launches)
        if config or vary:
            capture = replace(capture, launches=with_geometry(capture.launches, capture.compiler))
        yield CapturedScript(workers=workers, capture=capture, gpu=spec, model=loaded_model)


def _script_of(script: ScriptOrFunction, arguments: Sequence[object]) -> AbstractContextManager[Script]:
    """Return the script to run. A function's call is pickled into a temporary one."""
    if not callable(script):
        return nullcontext(find_script(str(script), tuple(str(argument) for argument in arguments)))
    if not isinstance(arguments, tuple | list):
        raise InputError(f"arguments is a {type(arguments).__name__}. Give a tuple, such as (x,).")
    # This module imports torch, which whoever has a function has loaded already.
    call_pickling = import_ours("collectors.capture.call_pickling")
    saved_call: AbstractContextManager[Script] = call_pickling.saved_call(script, arguments)
    return saved_call


def _as_overrides(config: Config) -> dict[str, list[str]]:
    """Write a configuration's values as `--space` would give them, so that the same checks apply."""
    return {name: [str(value)] for name, value in config.items()}

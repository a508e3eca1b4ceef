"""Finds the backend of a launch, and asks each backend about its own launches."""

from collections.abc import Sequence

from collectors.compile.compiler import Compiler
from collectors.compile.parallel import ParallelCompiler
from collectors.records.launch import Launch
from collectors.records.launch_details import backend_of_kind
from hardware_specs import GpuSpec
from tuner.backends.backend import TuningBackend
from tuner.backends.cuda.backend import CudaTuning
from tuner.backends.host.backend import HostTuning
from tuner.backends.triton.backend import TritonTuning
from tuner.space.space import Space, Values
from tuner.winners.rule import Rule
from tuner.winners.winner import Winner

BACKENDS: dict[str, TuningBackend] = {"triton": TritonTuning(), "host": HostTuning(), "cuda": CudaTuning()}
"""By the name that a launch's details give."""


def backend_of(launch: Launch) -> TuningBackend:
    """Return the backend of a captured launch."""
    return BACKENDS[launch.details.backend]


def backend_of_result(result: Winner | Rule) -> TuningBackend:
    """Return the backend of the launch that a stored winner or rule was tuned on."""
    return BACKENDS[backend_of_kind(result.kind)]


def infer_space(
    launch: Launch, compiler: Compiler, gpu: GpuSpec, overrides: Values, checked: bool = False
) -> Space:
    """Return the configurations that may be tried for a launch. See `TuningBackend.space`."""
    return backend_of(launch).space(launch, compiler, gpu, overrides, checked)


def with_geometry(launches: Sequence[Launch], compiler: ParallelCompiler) -> tuple[Launch, ...]:
    """Return the launches in order, each with how its grid follows its constants."""
    completed: dict[str, Launch] = {}
    for backend in BACKENDS.values():
        members = [launch for launch in launches if backend_of(launch) is backend]
        if members:
            completed |= {launch.call_digest: launch for launch in backend.with_geometry(members, compiler)}
    return tuple(completed[launch.call_digest] for launch in launches)

"""The options that several commands share, and the functions that read their values.

Each capitalised name is a type annotation from which Typer makes an option. The option takes its name from
the command's parameter: `kernel: KernelName` gives `--kernel`. A spec is the data file that describes a GPU.
"""

import atexit
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from collectors.errors import InputError
from hardware_specs import GpuSpec
from hardware_specs.files import spec_text
from tuner.cli.output import tell

MAX_DEVICE_DIGITS = 3
GPU_HELP = "A name from `tuner gpus`, or a spec file."
LOCAL_GPU_HELP = f"{GPU_HELP} Default: this machine's."


def local_gpu() -> str:
    """Return the value of `--gpu` that stands for this machine's GPU. Raises InputError if there is none.

    The value is the name of a built-in spec. A GPU that has none borrows a related GPU's, and the value is
    then the path of a temporary spec file, which lasts until the process ends.
    """
    from collectors.process.standby import standby_fork_server
    from collectors.worker_pool import WorkerPool
    from tuner.borrowed_spec import changed_fields
    from tuner.target import local_spec

    with WorkerPool(fork_server=standby_fork_server()) as workers:
        spec = local_spec(workers.machine())
    if spec is None:
        raise InputError("this machine has no GPU. Name one with --gpu; `tuner gpus` lists them.")
    if not spec.based_on:
        return spec.name
    tell(f"The {spec.name} has no spec, so it borrows the {spec.based_on}'s. `tuner calibrate` writes one.")
    with tempfile.NamedTemporaryFile("w", suffix=".toml", delete=False) as file:
        file.write(spec_text(spec.based_on, {"name": spec.name, **changed_fields(spec)}))
    atexit.register(os.unlink, file.name)
    return file.name


ScriptPath = Annotated[
    Path,
    typer.Argument(
        help="A Python script that launches the kernels, which is executed. Or "
        "-m MODULE, or a .cu or .hip file."
    ),
]
Arguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The script's own arguments.")
]
KernelName = Annotated[str | None, typer.Option(metavar="NAME", help="Leave out all kernels but this one.")]
Gpu = Annotated[str, typer.Option(default_factory=local_gpu, show_default=False, help=LOCAL_GPU_HELP)]
Gpus = Annotated[
    list[str],
    typer.Option(
        default_factory=lambda: [local_gpu()],
        show_default=False,
        metavar="A,B",
        help=f"{GPU_HELP} May be several. Default: this machine's.",
    ),
]
Changes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Use this value for a parameter. May be repeated."),
]
SpaceValues = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=1,2,4",
        help="Try these values of a parameter, or the range FIRST..LAST:STEP. May be repeated.",
    ),
]
Devices = Annotated[str | None, typer.Option(metavar="0,1", help="Measure on these GPUs of this machine.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Measure on a Ray cluster.")]
Json = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, and all else on standard error.")
]
ModelFile = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        envvar="TUNER_MODEL",
        help="Predict with a file from `tuner train`, or `analytical` for no learning.",
    ),
]


def parse_devices(text: str | None) -> tuple[int, ...]:
    """Read `--devices`, such as `0,1`, into the GPUs' numbers."""
    if text is None:
        return ()
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) <= MAX_DEVICE_DIGITS for part in parts):
        raise InputError(f"--devices is {text!r}. Give the GPUs' numbers, as in 0,1.")
    return tuple(int(part) for part in parts)


def named_gpu(name: str) -> GpuSpec:
    """Return the spec that one value of `--gpu` stands for. Raises SpecError for an unknown name."""
    from collectors.io.specs import read_gpu

    return read_gpu(name)


def split_gpus(values: Sequence[str]) -> list[str]:
    """Return the distinct names in comma-separated `--gpu` values. Raises SpecError for an unknown name."""
    names = []
    for value in values:
        parts = [value] if os.path.isfile(value) else value.split(",")  # A file's name may hold a comma.
        names += [part.strip() for part in parts]
    for name in names:
        named_gpu(name)  # Fail now, and not after the work for the GPUs before it.
    return list(dict.fromkeys(names))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit any OpenBLAS that is imported within the block to one thread, unless the user set a number.

    The search's matrices are tiny, and idle BLAS threads would spin on cores that the compilers need.
    """
    set_by_user = "OPENBLAS_NUM_THREADS" in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    yield
    if not set_by_user:
        del os.environ["OPENBLAS_NUM_THREADS"]  # The user's script must not inherit it.

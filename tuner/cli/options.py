"""What the commands share: their common options, and how they print and end."""

import atexit
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from collectors.io.json_text import to_json
from hardware_specs import GpuSpec
from hardware_specs.files import spec_text

if TYPE_CHECKING:
    from rich.console import Console


def local_gpu() -> str:
    """This machine's spec, as `--gpu` takes it. Raises InputError if there is no GPU."""
    from collectors.process.worker_pool import WorkerPool
    from tuner.borrowed_spec import changed_fields
    from tuner.target import local_spec

    with WorkerPool() as workers:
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
    Path, typer.Argument(help="A script, which is executed; -m MODULE; or a .cu or .hip file.")
]
Arguments = Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For the script.")]
KernelName = Annotated[str | None, typer.Option(metavar="NAME", help="Keep only this kernel.")]
GPU_HELP = "A short name, a driver's name or a spec file."
_LOCAL_HELP = f"{GPU_HELP} Default: this machine's."
Gpu = Annotated[str, typer.Option(default_factory=local_gpu, show_default=False, help=_LOCAL_HELP)]
Gpus = Annotated[
    list[str],
    typer.Option(
        default_factory=lambda: [local_gpu()],
        show_default=False,
        metavar="A,B",
        help=f"{_LOCAL_HELP} May be several.",
    ),
]
Changes = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Replace a parameter's value.")]
SpaceValues = Annotated[
    list[str] | None, typer.Option(metavar="NAME=1,2,4", help="A parameter's values, or A..B:STEP.")
]
Devices = Annotated[str | None, typer.Option(metavar="0,1", help="Measure on these GPUs of this machine.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Measure on a Ray cluster.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
ModelFile = Annotated[
    str | None,
    typer.Option(metavar="FILE", envvar="TUNER_MODEL", help="From `tuner train`, or `analytical`."),
]


def parse_devices(text: str | None) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")] if text is not None else []
    if not all(part.isdecimal() and len(part) < 4 for part in parts):
        raise InputError(f"--devices is {text!r}. Give the GPUs' numbers, as in 0,1.")
    return tuple(map(int, parts))


def named_gpu(name: str) -> GpuSpec:
    from collectors.io.specs import read_gpu

    return read_gpu(name)


def split_gpus(options: Sequence[str]) -> list[str]:
    """The distinct names in comma-separated `--gpu` values. Raises SpecError for an unknown one."""
    names = []
    for option in options:
        names += [name.strip() for name in ([option] if os.path.isfile(option) else option.split(","))]
    for name in names:
        named_gpu(name)
    return list(dict.fromkeys(names))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The search's matrices are tiny, and idle BLAS threads would spin on cores that the compilers need."""
    ours = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    yield
    if ours:
        del os.environ["OPENBLAS_NUM_THREADS"]  # The user's script must not inherit it.


def open_console(as_json: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=as_json, markup=False, highlight=False, emoji=False, soft_wrap=True)


def finish(document: Any, succeeded: bool) -> None:
    """Print `document` as JSON unless it is false, and exit with status 1 unless `succeeded`."""
    if document:
        print(to_json(document))
    if not succeeded:
        raise typer.Exit(1)


def tell(line: str) -> None:
    typer.echo(line, err=True)


def tell_of_fake_gpu() -> None:
    tell("The script ran on a fake GPU, which skips kernels: its own checks prove nothing here.")


def write_text(path: Path, text: str) -> None:
    write_atomically(path, text.encode())

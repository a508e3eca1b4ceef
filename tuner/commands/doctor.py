"""`tuner doctor`: what is installed, which GPU there is, and what is missing."""

import os
import platform
import re
import shutil
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from collectors.backends.cuda.rtc import HIPRTC_CURE, find_rocm_library
from collectors.errors import InputError, RunError
from collectors.io.atomic_write import why_unwritable
from collectors.process.worker_pool import WorkerPool
from collectors.records.machine import Machine
from tuner.store.database import DEFAULT_PATH
from tuner.target import local_spec

_EXTRAS = {
    "cuda": "CUDA kernels",
    "llm": "--llm",
    "llm-training": "train --llm",
    "mcp": "mcp",
    "ray": "--ray",
    "train": "train and evaluate",
    "amd": "power on AMD GPUs",
}
_SAME_MODULE = {
    "xgboost": ("xgboost", "xgboost-cpu"),
    "triton": ("triton-rocm", "pytorch-triton-rocm", "pytorch-triton", "triton"),
}
"""The one to keep comes first."""
_TRITON = "triton>=3.6"
"""A wheel that was built beside ROCm's Triton does not declare this requirement."""


@dataclass(frozen=True)
class Diagnosis:
    name: str
    found: str | None
    cure: str = ""
    required: bool = False


def examine() -> list[Diagnosis]:
    findings = [Diagnosis("python", platform.python_version()), Diagnosis("tuner", own_version())]
    findings += _folders() + _packages() + _conflicts() + [_hiprtc()]
    try:
        with WorkerPool() as workers:
            return [*findings, *_hardware(workers.machine())]
    except RunError as error:
        return [*findings, Diagnosis("compiler", None, str(error), required=True)]


def own_version() -> str:
    return _version("tuner") or "not installed, so its packages are not checked"


def _folders() -> list[Diagnosis]:
    cache = os.environ.get("TRITON_CACHE_DIR") or Path(os.environ.get("TRITON_HOME", "~"), ".triton", "cache")
    places = {"results": (DEFAULT_PATH.parent, "Run elsewhere"), "compiles": (cache, "Set TRITON_CACHE_DIR")}
    findings = []
    for name, (folder, cure) in places.items():
        cause = why_unwritable(path := Path(folder).expanduser().absolute())
        findings.append(Diagnosis(name, str(path), f"{cause}. {cure}." if cause else ""))
    return findings


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _packages() -> list[Diagnosis]:
    """A finding for each requirement. XGBoost and torch's Triton are installed under several names."""
    findings = []
    declared = (_version("tuner") and metadata.requires("tuner")) or ()
    for requirement in dict.fromkeys([_TRITON, *declared]):
        name = re.split(r"[^\w-]", requirement)[0]
        extra = re.search(r"""extra == ['"]([\w-]+)""", requirement)
        if extra and extra[1] not in _EXTRAS:
            continue
        wanted = requirement.partition(";")[0].strip()
        holder = next(filter(_version, _SAME_MODULE.get(name.removesuffix("-cpu"), ())), name)
        found, oldest = _version(holder), wanted.partition(">=")[2]
        purpose = f"For {_EXTRAS[extra[1]]}" if extra else "Run"
        cure = f"{purpose}: pip install '{wanted.replace(name, holder)}'"
        if found and _release(found) < _release(oldest):
            found, cure = None, f"{found} is too old. {cure}"
        findings.append(Diagnosis(name, found, "" if found else cure, required=not extra))
    return findings


def _release(version: str) -> list[int]:
    """The leading numbers, without trailing zeros: [2, 10] for 2.10.0+cpu."""
    numbers = re.sub(r"(\.0)*\.?$", "", re.split(r"[^\d.]", version)[0])
    return [int(number) for number in numbers.split(".") if number]


def _conflicts() -> list[Diagnosis]:
    """Distributions that hold the same module, so that the later one has written over the other."""
    findings = []
    for module, names in _SAME_MODULE.items():
        if len(present := [name for name in names if _version(name)]) > 1:
            cure = f"Both hold `{module}`. Run: pip uninstall {' '.join(present)} && pip install {present[0]}"
            if module == "triton":
                cure += ", from the index that your torch came from."
            findings.append(Diagnosis("conflict", " and ".join(present), cure))
    return findings


def _hiprtc() -> Diagnosis:
    library = find_rocm_library("hiprtc")
    return Diagnosis("hipRTC", library, "" if library else f"For HIP kernels: {HIPRTC_CURE}")


def _hardware(machine: Machine) -> list[Diagnosis]:
    if not machine.gpu_name:
        cpu_only = "+cpu" in machine.torch_version
        cause = "This torch is built for the CPU alone" if cpu_only else "torch finds none"
        return [Diagnosis("GPU", None, f"{cause}. Predictions work, and measurements do not.")]
    try:
        known = local_spec(machine)
        borrowed = known.based_on if known else None
        cure = "It is borrowed. `tuner calibrate` writes one for this GPU." if borrowed else ""
        spec = Diagnosis("spec", borrowed or (known.name if known else None), cure)
    except InputError as error:
        spec = Diagnosis("spec", None, str(error))
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return [
        Diagnosis(
            "GPU", f"{machine.gpu_name}, {machine.target}, driver {machine.driver_version or 'unknown'}"
        ),
        spec,
        Diagnosis(
            "C compiler", compiler, "" if compiler else "Triton needs one: install gcc.", required=True
        ),
    ]

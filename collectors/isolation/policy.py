"""Says which variables and files untrusted code gets."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_FOLDER_VARIABLES = (
    "CPATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "ROCM_PATH",
    "TRITON_LIBCUDA_PATH",
    "TRITON_PTXAS_PATH",
)
_VARIABLES = (
    *_FOLDER_VARIABLES,
    *("PATH", "HOME", "LANG", "LC_ALL", "CC", "CXX", "PYTHONPATH", "PYTHONHOME", "OMP_NUM_THREADS"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("HSA_OVERRIDE_GFX_VERSION", "TORCH_CUDA_ARCH_LIST", "TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION"),
)
_SOFTWARE = ("bin", "sbin", "lib*", "include", "share", "nvvm", "targets", "*-linux-gnu", "pyvenv.cfg")
"""The parts of a prefix that hold programs. Others, such as /usr/src, may hold the user's own files."""
_SYSTEM = (
    "sys",
    "opt/rocm*",
    "opt/amdgpu",
    "usr/local/cuda*",
    "usr/local/nvidia",
    "etc/alternatives",
    "etc/ld.so.*",
    "etc/localtime",
    "etc/os-release",
    "etc/python3*",
)
_DEVICES = ("null", "zero", "random", "urandom", "nvidia*", "kfd", "dri", "dxg")
_OUR_ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class SandboxPolicy:
    readable: tuple[str, ...]
    """Files, and folders with all that is in them."""
    listable: tuple[str, ...]
    """Folders whose names may be read, as an import needs."""
    devices: tuple[str, ...]
    scratch: str
    """The only folder that may be written. It is the code's home, and holds its caches."""

    @staticmethod
    def of(scratch: Path, paths: Iterable[Path]) -> "SandboxPolicy":
        """Allow `paths`, and what Python, the compilers and the drivers need."""
        paths = [path.absolute() for path in paths]
        import_folders = [_OUR_ROOT, *_import_folders()]
        modules = [module for folder in import_folders for module in modules_in(folder)]
        return SandboxPolicy(
            readable=_existing([*_software(), *modules, *paths]),
            listable=_existing([*import_folders, *(path.parent for path in paths)]),
            devices=_existing(device for pattern in _DEVICES for device in Path("/dev").glob(pattern)),
            scratch=str(scratch.absolute()),
        )

    @property
    def environment(self) -> dict[str, str]:
        """The variables that send caches to the scratch folder, so that the user's own cannot be poisoned."""
        return {
            "HOME": self.scratch,
            "TMPDIR": self.scratch,
            "TRITON_CACHE_DIR": f"{self.scratch}/triton",
            "TORCHINDUCTOR_CACHE_DIR": f"{self.scratch}/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "USER": "sandbox",
        }


def keyless_environment() -> dict[str, str]:
    """Return the few variables that Python, the compilers and the drivers need."""
    return {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def modules_in(folder: Path) -> list[Path]:
    """Return what can be imported from a folder, without the data and the settings that lie beside it."""
    if any(folder.glob("*.dist-info")):
        return [folder]
    packages = (marker.parent for marker in folder.glob("*/__init__.py"))
    return [*folder.glob("*.py"), *folder.glob("*.so"), *packages]


def _import_folders() -> Iterator[Path]:
    """Yield the folders that a child imports from. It is started without the working folder among them."""
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    yield from (Path(folder).absolute() for folder in given if folder)
    yield from (Path(folder) for folder in sys.path if folder and Path(folder) != Path.cwd())


def _software() -> Iterator[Path]:
    for prefix in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix):
        yield from (path for pattern in _SOFTWARE for path in Path(prefix).glob(pattern))
    yield from (path for pattern in _SYSTEM for path in Path("/").glob(pattern))
    for name in _FOLDER_VARIABLES:
        yield from (
            Path(entry) for entry in os.environ.get(name, "").split(os.pathsep) if os.path.isabs(entry)
        )


def _existing(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(sorted({str(path) for path in paths if os.path.exists(path)}))

"""Decides which files and environment variables untrusted code may use, such as a kernel that a model wrote.

The code needs Python, the installed packages, the compilers and the GPU's driver. It must not see the user's
data, settings or API keys, so all that is not listed here is denied. This module only makes the lists.
Landlock (`collectors.isolation.landlock`) or bubblewrap enforces them.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

_SOFTWARE_PATH_VARIABLES = (
    "CPATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "ROCM_PATH",
    "TRITON_LIBCUDA_PATH",
    "TRITON_PTXAS_PATH",
)
"""Variables that say where compilers and libraries are. The paths in them may be read."""
_SYSTEM_VARIABLES = (
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "CC",
    "CXX",
    "PYTHONPATH",
    "PYTHONHOME",
    "OMP_NUM_THREADS",
)
_GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "TORCH_CUDA_ARCH_LIST",
    "TRITON_F32_DEFAULT",
    "TRITON_DEFAULT_FP_FUSION",
)

_SOFTWARE_IN_A_PREFIX = (
    "bin",
    "sbin",
    "lib*",
    "include",
    "share",
    "nvvm",
    "targets",
    "*-linux-gnu",
    "pyvenv.cfg",
)
"""The parts of a prefix, such as /usr, that hold programs. Others, like /usr/src, may hold users' files."""
_SYSTEM_PATHS = (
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
_DEVICE_FILES = ("null", "zero", "random", "urandom", "nvidia*", "kfd", "dri", "dxg")
_FOLDER_OF_OUR_PACKAGES = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class SandboxPolicy:
    """The absolute paths that sandboxed code may use."""

    readable: tuple[str, ...]
    """Files, and folders with all that is in them."""
    listable: tuple[str, ...]
    """Folders in which only the names may be read, as an import needs."""
    devices: tuple[str, ...]
    """Files under /dev that may be read and written."""
    scratch: str
    """The only folder that may be written. It is the code's home, and holds its caches."""

    @staticmethod
    def of(scratch: Path, paths: Iterable[Path]) -> "SandboxPolicy":
        """Return a policy that allows `paths`, and what Python, the compilers and the drivers need."""
        given_paths = [path.absolute() for path in paths]
        import_folders = _import_folders()
        readable = [*_installed_software(), *given_paths]
        for folder in import_folders:
            readable += modules_in(folder)
        listable = [*import_folders, *(path.parent for path in given_paths)]
        return SandboxPolicy(
            readable=_existing(readable),
            listable=_existing(listable),
            devices=_existing(_matching(Path("/dev"), _DEVICE_FILES)),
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
    """Return the few variables that Python, the compilers and the drivers need, and so none with a secret."""
    kept_names = (*_SOFTWARE_PATH_VARIABLES, *_SYSTEM_VARIABLES, *_GPU_VARIABLES)
    return {name: os.environ[name] for name in kept_names if name in os.environ}


def modules_in(folder: Path) -> list[Path]:
    """Return what can be imported from a folder, without the data and the settings that lie beside it.

    A folder of installed packages, such as site-packages, is returned whole.
    """
    if any(folder.glob("*.dist-info")):
        return [folder]
    packages = [marker.parent for marker in folder.glob("*/__init__.py")]
    return [*_matching(folder, ("*.py", "*.so")), *packages]


def _import_folders() -> list[Path]:
    """Return the folders that a child imports from. It is started without the working folder among them."""
    folders = [_FOLDER_OF_OUR_PACKAGES]
    folders += [Path(entry).absolute() for entry in _entries_of("PYTHONPATH") if entry]
    folders += [Path(entry) for entry in sys.path if entry and Path(entry) != Path.cwd()]
    return folders


def _installed_software() -> list[Path]:
    """Return the places of the system's programs and libraries, of Python, and of the GPU's toolkits."""
    paths = _matching(Path("/"), _SYSTEM_PATHS)
    for prefix in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix):
        paths += _matching(Path(prefix), _SOFTWARE_IN_A_PREFIX)
    for variable in _SOFTWARE_PATH_VARIABLES:
        paths += [Path(entry) for entry in _entries_of(variable) if os.path.isabs(entry)]
    return paths


def _entries_of(variable: str) -> list[str]:
    """Split an environment variable that lists paths."""
    return os.environ.get(variable, "").split(os.pathsep)


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    paths: list[Path] = []
    for pattern in patterns:
        paths += folder.glob(pattern)
    return paths


def _existing(paths: Iterable[Path]) -> tuple[str, ...]:
    """Return the paths that exist, sorted and without repeats."""
    return tuple(sorted({str(path) for path in paths if os.path.exists(path)}))

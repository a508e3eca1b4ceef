"""Compiles an extension's host code, as `host_source` gives it, into a Python module that is kept on disk.

Nearly all of a compile is spent in torch's headers. So once a cache has seen one extension, the headers are
precompiled there for those that follow.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from collectors.backends.cuda.rtc import CompileError, cuda_include_folders
from collectors.backends.cuda.source import headers_of
from collectors.errors import NotCovered
from collectors.io.digests import text_digest

_HEADER = Path(__file__).with_name("host_runtime.h")
_LIBRARIES = ("c10", "torch", "torch_cpu", "torch_python")


def build_module(source: str, options: Sequence[str], fake_gpu: bool) -> Path:
    """Return the file of a compiled module, or raise CompileError. `options` are its own `-D` and `-I`."""
    command = _compiler_command(fake_gpu)
    header_text = _HEADER.read_text()
    toolchain = text_digest(repr((command, header_text, torch.__version__, sys.version)))
    folder = Path(os.environ["TRITON_CACHE_DIR"], "tuner-extensions", toolchain)
    folder.mkdir(parents=True, exist_ok=True)
    module = folder / f"{text_digest(repr((source, options, headers_of(source, options))))}.so"
    header = folder / _HEADER.name
    precompiled = header.with_suffix(".h.gch")
    with _locked(module):
        if module.exists():
            return module
        with _locked(header):
            if not header.exists():
                header.write_text(header_text)
            elif not precompiled.exists():
                _compile([*command, "-x", "c++-header", str(header)], precompiled)
        libraries = [f"-L{Path(torch.__file__).with_name('lib')}", *(f"-l{name}" for name in _LIBRARIES)]
        _compile(
            [*command, "-include", str(header), *options, "-shared", "-x", "c++", "-", *libraries],
            module,
            source,
        )
    return module


def _compiler_command(fake_gpu: bool) -> list[str]:
    compiler = shutil.which("g++")
    if not compiler:
        raise NotCovered("reading a torch extension needs g++. Install it.")
    torch_headers = Path(torch.__file__).with_name("include")
    folders = [
        torch_headers,
        torch_headers / "torch/csrc/api/include",
        sysconfig.get_path("include"),
        *cuda_include_folders(),
    ]
    return [
        compiler,
        *("-std=c++20", "-O0", "-w", "-fPIC", "-fvisibility=hidden", "-DTORCH_API_INCLUDE_EXTENSION_H"),
        *(["-DTUNER_FAKE_GPU"] if fake_gpu else []),
        *(f"-isystem{folder}" for folder in folders),
    ]


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keep other processes from making a file at the same time. A process that is killed lets go."""
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _compile(command: Sequence[str], output: Path, source: str = "") -> None:
    """Run the compiler, so that its output appears whole or not at all."""
    unfinished = output.with_suffix(".part")
    done = subprocess.run(
        [*command, "-o", unfinished],
        input=source,
        capture_output=True,
        text=True,
        env=os.environ | {"LC_ALL": "C"},
    )
    if done.returncode:
        first_error = re.search(r"error: (.*)", done.stderr)
        raise CompileError(first_error[1] if first_error else f"g++ ended with status {done.returncode}")
    unfinished.replace(output)

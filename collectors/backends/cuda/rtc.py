"""Compiles with NVRTC or hipRTC, which need no GPU and have the same functions. Results are kept on disk."""

import contextlib
import ctypes
import ctypes.util
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import DecodeError, msgpack

from collectors.backends.cuda.source import Variant, headers_of
from collectors.errors import DiskFault, NotCovered, RunError
from collectors.io.atomic_write import write_atomically

HIPRTC_CURE = "install ROCm, or conda-forge's hip-runtime-amd and rocm-device-libs, and set ROCM_PATH to it."
_EMPTY_HEADERS = (
    "assert.h cassert cmath cstdio cstdlib cuda.h cuda_runtime.h hip/hip_runtime.h math.h stdio.h stdlib.h"
)
_INTEGERS = "".join(
    f"typedef {sign} {name} {sign[0].strip('s')}int{bits}_t;\n"
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
    for sign in ("signed", "unsigned")
)
_HEADERS = dict.fromkeys(_EMPTY_HEADERS.split(), "\n") | dict.fromkeys(("stdint.h", "cstdint"), _INTEGERS)
_HEADERS |= dict.fromkeys(
    ("float.h", "cfloat"), "#define FLT_MAX 3.402823466e+38F\n#define FLT_MIN 1.175494351e-38F\n"
)
"""What kernels often include from the host's library. The compilers have the rest of it built in."""
_SHUFFLES = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor")
_CUDA_ON_AMD = [f"-D{name}_sync(mask,...)={name}(__VA_ARGS__)" for name in _SHUFFLES]
_ENTRY = "tuner_entry"


class CompileError(RunError):
    """The compiler refused a source."""


@dataclass(frozen=True)
class RtcBinary:
    name: str
    """The kernel's, mangled."""
    code: bytes
    ir: str
    """PTX, or LLVM IR."""
    assembly: str = ""
    """Only for AMD."""


def find_rocm_library(name: str) -> str | None:
    roots = (os.environ.get("ROCM_PATH"), sys.prefix, "/opt/rocm")
    paths = (Path(root, "lib", f"lib{name}.so") for root in filter(None, roots))
    return next((str(path) for path in paths if path.exists()), None) or ctypes.util.find_library(name)


@cache
def compiler_for(target: str) -> "Rtc":
    """Raises NotCovered if it is not installed."""
    if target.startswith("gfx"):
        if not (path := find_rocm_library("hiprtc")):
            raise NotCovered(f"compiling for AMD GPUs needs hipRTC: {HIPRTC_CURE}")
        return Rtc(
            ctypes.CDLL(path),
            "hiprtc",
            [f"--offload-arch={target}", "-O3", "-gline-tables-only", *_CUDA_ON_AMD],
        )
    try:
        from cuda import pathfinder

        library = ctypes.CDLL(path := pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, RuntimeError):
        raise NotCovered("compiling a CUDA kernel needs NVRTC. Run: pip install 'tuner[cuda]'") from None
    # A torch for CUDA 12 has already loaded its own NVRTC, which cannot compile the headers of CUDA 13.
    matching = Path(path).parent.glob("../../cuda_runtime/include")
    # torch's wheels have `mma.h` without the `crt` folder that it includes. A toolkit has that beside nvcc.
    found = map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))
    folders = dict.fromkeys(filter(None, (*matching, *found)))
    return Rtc(library, "nvrtc", [f"-arch={target}", "-lineinfo", *(f"-I{folder}" for folder in folders)])


class Rtc:
    def __init__(self, library: Any, prefix: str, options: Sequence[str]) -> None:
        self._library, self._prefix, self._options = library, prefix, options
        self._call("Version", ctypes.byref(major := ctypes.c_int()), ctypes.byref(minor := ctypes.c_int()))
        self.version = f"{prefix} {major.value}.{minor.value}"

    def compile(self, variant: Variant) -> RtcBinary:
        """Raises CompileError. The GPU's process finds on disk the very binary that was analysed."""
        options = [
            *self._options,
            *(own for own in variant.options if not re.match(r"-+(arch|gpu-arch|offload-arch|O\d)", own)),
        ]
        inputs = (
            self.version,
            variant.source,
            variant.name,
            options,
            headers_of(variant.source, variant.options),
        )
        path = Path(
            os.environ["TRITON_CACHE_DIR"], "tuner-rtc", hashlib.sha256(repr(inputs).encode()).hexdigest()
        )
        with contextlib.suppress(OSError, DecodeError):
            return msgpack.decode(path.read_bytes(), type=RtcBinary)
        binary = (self._for_nvidia if self._prefix == "nvrtc" else self._for_amd)(variant, options)
        try:
            write_atomically(path, msgpack.encode(binary), "Set TRITON_CACHE_DIR to a folder with room.")
        except RunError as error:
            raise DiskFault(*error.args) from None
        return binary

    def _for_nvidia(self, variant: Variant, options: Sequence[str]) -> RtcBinary:
        with self._compiled(variant.source, options, variant.name) as program:
            self._call(
                "GetLoweredName", program, variant.name.encode(), ctypes.byref(name := ctypes.c_char_p())
            )
            return RtcBinary(
                (name.value or b"").decode(), self._get(program, "CUBIN"), self._text(program, "PTX")
            )

    def _for_amd(self, variant: Variant, options: Sequence[str]) -> RtcBinary:
        """hipRTC gives IR in place of a binary, so it runs twice. A pointer to the kernel shows its name."""
        source = f"{variant.source}\n__attribute__((used)) __device__ auto {_ENTRY} = {variant.name};\n"
        options = [own for own in options if not own.startswith(("-ftz", "--use_fast", "-std=c++11"))]
        with self._compiled(source, [*options, "-fgpu-rdc", "-Xclang", "-emit-llvm"]) as program:
            ir = self._text(program, "Bitcode")
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            self._compiled(source, [*options, "-save-temps"]) as program,
        ):
            code, assembly = self._get(program, "Code"), "".join(map(Path.read_text, Path().glob("*.s")))
        return RtcBinary(re.findall(rf"@{_ENTRY} = .* ptr @([\w.$]+)", ir)[0], code, ir, assembly)

    @contextlib.contextmanager
    def _compiled(self, source: str, options: Sequence[str], kernel: str = "") -> Any:
        program, headers = ctypes.c_void_p(), (len(_HEADERS), _strings(_HEADERS.values()), _strings(_HEADERS))
        self._call("CreateProgram", ctypes.byref(program), source.encode(), b"kernel", *headers)
        try:
            if kernel:
                self._call("AddNameExpression", program, kernel.encode())
            if self._call("CompileProgram", program, len(options), _strings(options)):
                raise CompileError(_first_error(self._text(program, "ProgramLog")))
            yield program
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _get(self, program: Any, what: str) -> bytes:
        self._call(f"Get{what}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        self._call(f"Get{what}", program, content := ctypes.create_string_buffer(size.value + 1))
        return content.raw[:-1]

    def _text(self, program: Any, what: str) -> str:
        return self._get(program, what).rstrip(b"\0").decode(errors="replace")

    def _call(self, function: str, *arguments: Any) -> int:
        return int(getattr(self._library, self._prefix + function)(*arguments))


def _strings(texts: Any) -> Any:
    return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))


def _first_error(log: str) -> str:
    line = next((line for line in log.splitlines() if "error" in line), log.strip().partition("\n")[0])
    if missing := re.search(r"""(?:open source file "|error: ')([\w./]+)(?:"|' file not found)""", line):
        return f"{missing[1]} was not found. Give its folder with -I; a host library's header cannot be used"
    if line.startswith("__nv_name_map") or _ENTRY in log:
        return f"the source has no kernel of that name ({line.partition('error: ')[2]})"
    if "host function" in line:
        return f"{line.partition(':')[0]} is host code. Put that within #ifndef __CUDACC_RTC__"
    return re.sub(r"^\S*/kernel:", "kernel:", line)

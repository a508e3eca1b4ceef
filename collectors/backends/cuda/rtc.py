"""Compiles with NVRTC or hipRTC, which need no GPU and have the same functions. Results are kept on disk."""

import contextlib
import ctypes
import ctypes.util
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec import DecodeError, msgpack

from collectors.backends.cuda.source import Variant, headers_of
from collectors.errors import DiskFault, NotCovered, RunError
from collectors.io.atomic_write import write_atomically

HIPRTC_CURE = "install ROCm, or conda-forge's hip-runtime-amd and rocm-device-libs, and set ROCM_PATH to it."
_EMPTY_HEADERS = "assert.h cassert cstdio cstdlib cuda.h cuda_runtime.h hip/hip_runtime.h stdio.h stdlib.h"
_INTEGER_TYPES = """
#ifdef __HIPCC_RTC__
#define TUNER_INT64 long
#else
#define TUNER_INT64 long long
#endif
""" + "".join(
    f"typedef signed {name} int{width}_t;\ntypedef unsigned {name} uint{width}_t;\n"
    for name, width in (("char", 8), ("short", 16), ("int", 32), ("TUNER_INT64", 64), ("TUNER_INT64", "ptr"))
)
"""Each compiler's own headers define these too, and a second definition must name the same type."""


def _macros(**values: str) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items())


_FLOAT_LIMITS = _macros(
    FLT_MAX="3.402823466e+38F",
    FLT_MIN="1.175494351e-38F",
    FLT_EPSILON="1.192092896e-07F",
    DBL_MAX="1.7976931348623158e+308",
)
_INTEGER_LIMITS = _macros(INT_MAX="0x7fffffff", INT_MIN="(-INT_MAX - 1)", UINT_MAX="0xffffffffU")
_MATH_CONSTANTS = _macros(
    INFINITY="__int_as_float(0x7f800000)",
    HUGE_VALF="INFINITY",
    NAN="__int_as_float(0x7fffffff)",
    M_E="2.7182818284590452354",
    M_LN2="0.69314718055994530942",
    M_LOG2E="1.4426950408889634074",
    M_PI="3.14159265358979323846",
    M_2_PI="0.63661977236758134308",
    M_2_SQRTPI="1.12837916709551257390",
    M_SQRT2="1.41421356237309504880",
    M_SQRT1_2="0.70710678118654752440",
)
_HEADERS = {
    **dict.fromkeys(_EMPTY_HEADERS.split(), "\n"),
    **dict.fromkeys(("stdint.h", "cstdint"), _INTEGER_TYPES),
    **dict.fromkeys(("float.h", "cfloat"), _FLOAT_LIMITS),
    **dict.fromkeys(("limits.h", "climits"), _INTEGER_LIMITS),
    **dict.fromkeys(("math.h", "cmath"), _MATH_CONSTANTS),
}
"""Stand-ins for what kernels often include from the host's library. The compilers have the rest built in."""
_SHUFFLES = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor")
_CUDA_ON_AMD = [f"-D{name}_sync(mask,...)={name}(__VA_ARGS__)" for name in _SHUFFLES]
"""CUDA's shuffles in terms of AMD's, which take no mask."""
_ENTRY = "tuner_entry"
_TARGET_OPTION = re.compile(r"-+(arch|gpu-arch|offload-arch|O\d)")
"""The options that we set ourselves, and drop from a script's."""
_NVIDIA_ONLY_OPTIONS = ("-ftz", "--use_fast", "-std=c++11")


class CompileError(RunError):
    """A compiler's refusal of a source."""


@dataclass(frozen=True)
class RtcBinary:
    """A compiled kernel."""

    name: str
    """The kernel's mangled name."""
    code: bytes
    ir: str
    """PTX, or LLVM IR."""
    assembly: str = ""
    """The machine code as text, for AMD only."""


def find_rocm_library(name: str) -> str | None:
    """Return the path of one of ROCm's libraries, or None if it is not installed."""
    for root in filter(None, (os.environ.get("ROCM_PATH"), sys.prefix, "/opt/rocm")):
        path = Path(root, "lib", f"lib{name}.so")
        if path.exists():
            return str(path)
    return ctypes.util.find_library(name)


@cache
def compiler_for(target: str) -> "Rtc":
    """Return the compiler for a target such as `sm_90` or `gfx942`.

    Raises NotCovered if it is not installed.
    """
    return _load_hiprtc(target) if target.startswith("gfx") else _load_nvrtc(target)


def _load_hiprtc(target: str) -> "Rtc":
    path = find_rocm_library("hiprtc")
    if not path:
        raise NotCovered(f"compiling for AMD GPUs needs hipRTC: {HIPRTC_CURE}")
    options = [f"--offload-arch={target}", "-O3", "-gline-tables-only", *_CUDA_ON_AMD]
    return Rtc(ctypes.CDLL(path), "hiprtc", options)


def _load_nvrtc(target: str) -> "Rtc":
    includes = [f"-I{folder}" for folder in cuda_include_folders()]
    return Rtc(ctypes.CDLL(_nvrtc_path()), "nvrtc", [f"-arch={target}", "-lineinfo", *includes])


def _nvrtc_path() -> str:
    try:
        from cuda import pathfinder

        return str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, RuntimeError):
        raise NotCovered("compiling a CUDA kernel needs NVRTC. Run: pip install 'tuner[cuda]'") from None


@cache
def cuda_include_folders() -> list[str]:
    """Return the folders of CUDA's headers. Raises NotCovered if NVRTC is not installed."""
    # A torch for CUDA 12 has already loaded its own NVRTC, which cannot compile the headers of CUDA 13.
    matching = Path(_nvrtc_path()).parent.glob("../../cuda_runtime/include")
    from cuda import pathfinder

    # torch's wheels have `mma.h` without the `crt` folder that it includes. A toolkit has that beside nvcc.
    installed = map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))
    return list(dict.fromkeys(map(str, filter(None, (*matching, *installed)))))


class Rtc:
    """A run-time compiler for one target. `prefix` starts the names of its library's functions."""

    def __init__(self, library: ctypes.CDLL, prefix: str, options: Sequence[str]) -> None:
        self._library = library
        self._prefix = prefix
        self._options = options
        major = ctypes.c_int()
        minor = ctypes.c_int()
        self._call("Version", ctypes.byref(major), ctypes.byref(minor))
        self.version = f"{prefix} {major.value}.{minor.value}"

    def compile(self, variant: Variant) -> RtcBinary:
        """Compile a variant, or raise CompileError. The GPU's process finds the analysed binary on disk."""
        options = [
            *self._options,
            *(option for option in variant.options if not _TARGET_OPTION.match(option)),
        ]
        path = self._cache_file(variant, options)
        with contextlib.suppress(OSError, DecodeError):
            return msgpack.decode(path.read_bytes(), type=RtcBinary)
        binary = (
            self._for_nvidia(variant, options) if self._prefix == "nvrtc" else self._for_amd(variant, options)
        )
        try:
            write_atomically(path, msgpack.encode(binary), "Set TRITON_CACHE_DIR to a folder with room.")
        except RunError as error:
            raise DiskFault(*error.args) from None
        return binary

    def _cache_file(self, variant: Variant, options: Sequence[str]) -> Path:
        headers = headers_of(variant.source, variant.options)
        inputs = repr((self.version, variant.source, variant.name, options, headers))
        return Path(os.environ["TRITON_CACHE_DIR"], "tuner-rtc", hashlib.sha256(inputs.encode()).hexdigest())

    def _for_nvidia(self, variant: Variant, options: Sequence[str]) -> RtcBinary:
        mangled = ctypes.c_char_p()
        with self._compiled(variant.source, options, variant.name) as program:
            self._call("GetLoweredName", program, variant.name.encode(), ctypes.byref(mangled))
            name = (mangled.value or b"").decode()
            return RtcBinary(name, code=self._get(program, "CUBIN"), ir=self._text(program, "PTX"))

    def _for_amd(self, variant: Variant, options: Sequence[str]) -> RtcBinary:
        """Compile twice, as hipRTC gives IR only in place of a binary.

        A pointer to the kernel shows its name.
        """
        source = f"{variant.source}\n__attribute__((used)) __device__ auto {_ENTRY} = {variant.name};\n"
        options = [option for option in options if not option.startswith(_NVIDIA_ONLY_OPTIONS)]
        with self._compiled(source, [*options, "-fgpu-rdc", "-Xclang", "-emit-llvm"]) as program:
            ir = self._text(program, "Bitcode")
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            self._compiled(source, [*options, "-save-temps"]) as program,
        ):
            code = self._get(program, "Code")
            assembly = "".join(map(Path.read_text, Path().glob("*.s")))
        name = re.findall(rf"@{_ENTRY} = .* ptr @([\w.$]+)", ir)[0]
        return RtcBinary(name, code, ir, assembly)

    @contextlib.contextmanager
    def _compiled(self, source: str, options: Sequence[str], kernel: str = "") -> Iterator[ctypes.c_void_p]:
        """Give the handle of a compiled program. Naming a `kernel` instantiates it, if it is a template."""
        program = ctypes.c_void_p()
        header_texts = _c_strings(_HEADERS.values())
        header_names = _c_strings(_HEADERS.keys())
        self._call(
            "CreateProgram",
            ctypes.byref(program),
            source.encode(),
            b"kernel",
            len(_HEADERS),
            header_texts,
            header_names,
        )
        try:
            if kernel:
                self._call("AddNameExpression", program, kernel.encode())
            if self._call("CompileProgram", program, len(options), _c_strings(options)):
                raise CompileError(_first_error(self._text(program, "ProgramLog")))
            yield program
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _get(self, program: ctypes.c_void_p, what: str) -> bytes:
        """Return one of a program's products, such as its `CUBIN`."""
        size = ctypes.c_size_t()
        self._call(f"Get{what}Size", program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value + 1)
        self._call(f"Get{what}", program, content)
        return content.raw[:-1]

    def _text(self, program: ctypes.c_void_p, what: str) -> str:
        return self._get(program, what).rstrip(b"\0").decode(errors="replace")

    def _call(self, function: str, *arguments: object) -> int:
        """Call a function of the library, and return its status, which is 0 for success."""
        return int(getattr(self._library, self._prefix + function)(*arguments))


def _c_strings(texts: Collection[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))


def _first_error(log: str) -> str:
    """Return the first error in a compiler's log, with the cure for the common ones."""
    first_line = log.strip().partition("\n")[0]
    line = next((line for line in log.splitlines() if "error" in line), first_line)
    if missing := re.search(r"""(?:open source file "|error: ')([\w./]+)(?:"|' file not found)""", line):
        return f"{missing[1]} was not found. Give its folder with -I; a host library's header cannot be used"
    if line.startswith("__nv_name_map") or _ENTRY in log:
        return f"the source has no kernel of that name ({line.partition('error: ')[2]})"
    if "host function" in line:
        return f"{line.partition(':')[0]} is host code. Put that within #ifndef __CUDACC_RTC__"
    return re.sub(r"^\S*/kernel:", "kernel:", line)

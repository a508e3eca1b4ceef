"""Cuts an extension's CUDA source down to what NVRTC compiles: its kernels, and what those may use.

Lines keep their numbers. The few names of torch's and of the standard library that kernels use are defined
ahead of the source.
"""

import re

from collectors.backends.cuda.extension.cpp_text import DIRECTIVE, INCLUDE, blank, code_only, declarations

OPTIONS = (
    "-std=c++17",
    "-default-device",
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
)
"""What torch gives nvcc for every extension, in NVRTC's terms."""

_FOR_THE_DEVICE = re.compile(r"\b__(?:global|device|constant|shared|managed)__\b")
_TYPE_OR_CONSTANT = re.compile(
    r"\b(?:struct|class|union|enum|typedef|using|namespace|constexpr)\b|^[^=(*]*\bconst\b[^*]*="
)
_FOR_THE_HOST = re.compile(r"\b(?:torch|pybind11|py|Tensor|cuda[A-Z]\w*|vector|string|map|tuple|indexing)\b")
_DEVICE_HEADERS = re.compile(
    r"cuda_(fp16|bf16|fp8|pipeline\w*)\.h|mma\.h|math_constants\.h|cooperative_groups|cub/|cuda/"
)

_BASICS = """#include <stdint.h>
#include <float.h>
#include <limits.h>
#include <math.h>
namespace std {}
namespace c10 {}
namespace at { using namespace c10; }
namespace torch { using namespace at; }
"""
_STANDARD_LIBRARY = """#include <cuda/std/cmath>
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
namespace std {
using namespace cuda::std;
template <class T> constexpr T max(T left, T right) { return left < right ? right : left; }
template <class T> constexpr T min(T left, T right) { return right < left ? right : left; }
}
"""
_TORCH_FLOAT = """#include <{header}>
namespace c10 {{
struct alignas(2) {name} {{
    {native} x;
    {name}() = default;
    {name}(float value) : x({from_float}(value)) {{}}
    {name}(const {native}& value) : x(value) {{}}
    operator float() const {{ return {to_float}(x); }}
    operator {native}() const {{ return x; }}
    {name}& operator+=(float other) {{ return *this = float(*this) + other; }}
    {name}& operator-=(float other) {{ return *this = float(*this) - other; }}
    {name}& operator*=(float other) {{ return *this = float(*this) * other; }}
    {name}& operator/=(float other) {{ return *this = float(*this) / other; }}
}};
}}
inline c10::{name} __ldg(const c10::{name}* from) {{ return *from; }}
"""
_HALF = _TORCH_FLOAT.format(
    header="cuda_fp16.h", name="Half", native="__half", from_float="__float2half", to_float="__half2float"
)
_BFLOAT16 = _TORCH_FLOAT.format(
    header="cuda_bf16.h",
    name="BFloat16",
    native="__nv_bfloat16",
    from_float="__float2bfloat16",
    to_float="__bfloat162float",
)
_ACCUMULATORS = """namespace at {
template <class T> struct Accumulator { typedef float type; };
template <> struct Accumulator<double> { typedef double type; };
template <> struct Accumulator<int> { typedef long type; };
template <> struct Accumulator<long> { typedef long type; };
template <class T, bool = true> using acc_type = typename Accumulator<T>::type;
template <class T> using opmath_type = acc_type<T>;
}
"""
_PRELUDES = {
    r"\bstd\b": _STANDARD_LIBRARY,
    r"\b(?:Half|__half\w*|half2?)\b": _HALF,
    r"\b(?:BFloat16|__nv_bfloat16\w*|nv_bfloat162?)\b": _BFLOAT16,
    r"\b(?:acc_type|opmath_type)\b": _ACCUMULATORS,
}
"""By what a source must mention to get it, since each header slows every compile."""


def device_source(cuda_source: str, kernel: str) -> str:
    """Return the source from which to compile a kernel. `kernel` is its name, with any template arguments."""
    code = code_only(cuda_source)
    characters = list(cuda_source)
    for start, end, is_function in declarations(code):
        if not _is_kept(code[start:end], is_function):
            characters[start:end] = blank(cuda_source[start:end])
    for directive in DIRECTIVE.finditer(cuda_source):  # A host function may define a macro.
        if not _is_commented(cuda_source, directive):
            characters[directive.start() : directive.end()] = directive[0]
    text = INCLUDE.sub(
        lambda include: include[0] if _DEVICE_HEADERS.match(include[1]) else "", "".join(characters)
    )
    mentioned = f"{kernel} {text}"
    preludes = [prelude for pattern, prelude in _PRELUDES.items() if re.search(pattern, mentioned)]
    return "".join([_BASICS, *preludes, "#line 1\n", re.sub(r"(?m)[ \t]+$", "", text)])


def _is_commented(source: str, directive: re.Match[str]) -> bool:
    return source.rfind("/*", 0, directive.start()) > source.rfind("*/", 0, directive.start())


def _is_kept(declaration: str, is_function: bool) -> bool:
    if _FOR_THE_DEVICE.search(declaration):
        return True
    if _FOR_THE_HOST.search(declaration):
        return False
    if is_function:
        return bool(re.search(r"\bconstexpr\b", declaration.partition("(")[0]))
    return bool(_TYPE_OR_CONSTANT.search(declaration))

"""Rewrites an extension's CUDA source as plain C++, in which each launch calls back into Python.

    __global__ void scale(float* x) { ... }      void scale(tuner::Launch l, float* x) { report(l, x); }
    scale<<<blocks, 256>>>(x);                   scale(tuner::Launch(blocks, 256), x);

So the C++ compiler itself deduces a kernel's template arguments and converts its arguments. Lines keep their
numbers. The names that are used here are defined in `host_runtime.h`.
"""

import re

from collectors.backends.cuda.extension.cpp_text import (
    INCLUDE,
    code_only,
    end_of_brackets,
    split_list,
    without_template,
)

_FOR_THE_DEVICE = re.compile(r"\b__(?:global|device)__\b")
_LAUNCH = re.compile(r"<<<(.*?)>>>[\s\\]*\((\s*\))?", re.DOTALL)
_REPLACED_HEADERS = re.compile(
    r"ATen/cuda/|c10/cuda/|THC/|cub/|cuda/|cooperative_groups|cuda_pipeline|mma\.h|device_\w+\.h|sm_\w+\.h"
)
"""The headers that only device code needs, and those whose few common names `host_runtime.h` defines."""


def host_source(cuda_source: str) -> str:
    """Return a source without its device code, and with its kernels and launches rewritten."""
    code = code_only(cuda_source)
    pieces = []
    position = 0
    while marker := _FOR_THE_DEVICE.search(code, position):
        end, replacement = _rewrite_function(cuda_source, code, marker)
        lost_lines = cuda_source.count("\n", marker.start(), end) - replacement.count("\n")
        pieces += [cuda_source[position : marker.start()], replacement, "\n" * lost_lines]
        position = end
    text = "".join([*pieces, cuda_source[position:]])
    return without_replaced_headers(_LAUNCH.sub(_as_call, text))


def without_replaced_headers(source: str) -> str:
    return INCLUDE.sub(lambda include: "" if _REPLACED_HEADERS.match(include[1]) else include[0], source)


def _as_call(launch: re.Match[str]) -> str:
    configuration, closed_at_once = launch.groups()
    return f"(tuner::Launch({configuration}){')' if closed_at_once else ', '}"


def _rewrite_function(source: str, code: str, marker: re.Match[str]) -> tuple[int, str]:
    """Return where the declaration with a marker ends, and what is to stand from the marker to there."""
    start = 1 + max(code.rfind(character, 0, marker.start()) for character in ";{}")
    heading_end = marker.end() + len(re.split(r"[;{]", code[marker.end() :], maxsplit=1)[0])
    heading = code[start:heading_end]
    has_body = code[heading_end : heading_end + 1] == "{"
    end = end_of_brackets(code, heading_end) if has_body else heading_end
    if marker[0] == "__device__":
        is_function = has_body and ")" in heading and not heading.rstrip().endswith("=")
        if not is_function or re.search(r"\b(__host__|constexpr)\b", heading):
            return marker.end(), marker[0]
        return end, f"{source[marker.start() : heading_end]}{{ std::abort(); }}"

    opening = _last_parenthesis(code, marker.end(), heading_end)
    parameters = [
        parameter
        for parameter in split_list(code[opening + 1 : end_of_brackets(code, opening) - 1])
        if parameter != "void"
    ]
    stub = f"{code[marker.start() : opening]}({', '.join(['tuner::Launch tuner_launch', *parameters])})"
    if not has_body:
        return end, stub
    template_parameters, _ = without_template(heading)
    reported = [
        "tuner_launch",
        "__PRETTY_FUNCTION__",
        str(len(template_parameters)),
        *map(_name_of, parameters),
    ]
    return end, f"{stub} {{ tuner::report({', '.join(reported)}); }}"


def _last_parenthesis(code: str, start: int, end: int) -> int:
    """Return where a kernel's parameters open. Any `__launch_bounds__` come before them."""
    opening = start
    while (next_opening := code.find("(", start, end)) >= 0:
        opening = next_opening
        start = end_of_brackets(code, opening)
    return opening


def _name_of(parameter: str) -> str:
    without_sizes = re.sub(r"\[[^\]]*\]", "", parameter.partition("=")[0])
    return str(re.findall(r"\w+", without_sizes)[-1])

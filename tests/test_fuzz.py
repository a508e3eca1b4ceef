"""Mutations of our own kernels' IR and machine code are read, or refused with the parser's own error.

FUZZ_ROUNDS sets the number of mutations for each, for a longer run.
"""

import os
import random
import re
import runpy
from dataclasses import dataclass, replace

import pytest
import triton
from triton.backends.compiler import GPUTarget

from collectors.backends.examiner import Examiner
from collectors.disasm.amdgcn import read_amdgcn
from collectors.disasm.cubin import read_cubin
from collectors.disasm.regions import MachineCodeError
from hardware_specs import load_gpu
from perfmodel.analysis.analyse import analyse
from perfmodel.equivalence.evidence import Verdict
from perfmodel.equivalence.triton_launch import TritonLaunch
from perfmodel.estimate import estimate
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError
from perfmodel.program import Buffer, Options, Pointer, Program

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
H100 = load_gpu("H100")
TOKEN = r"[\w.%#-]+|\S"


@dataclass
class Example:
    """A kernel of `examples/`. Its first parameters are pointers. The others are integers or constants."""

    kernel: str
    pointer_type: str
    pointers: int
    constants: dict


EXAMPLES = {
    "matmul.py": Example(
        kernel="matmul_kernel",
        pointer_type="*fp16",
        pointers=3,
        constants={"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 32, "GROUP_M": 8, "EVEN_K": False},
    ),
    "row_norm.py": Example(
        kernel="row_norm_kernel", pointer_type="*fp32", pointers=2, constants={"ROWS": 4, "COLUMNS": 64}
    ),
}


@pytest.fixture(scope="module", params=EXAMPLES)
def compiled(request, pytestconfig):
    """Every stage of an example's code, for NVIDIA and for AMD."""
    example = EXAMPLES[request.param]
    kernel = runpy.run_path(str(pytestconfig.rootpath / "examples" / request.param))[example.kernel]
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    signature = dict.fromkeys(kernel.arg_names, "i32")
    signature |= dict.fromkeys(kernel.arg_names[: example.pointers], example.pointer_type)
    signature |= dict.fromkeys(example.constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, signature, example.constants)
    targets = GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)
    return [triton.compile(source, target).asm for target in targets]


def mutated_text(text, chance):
    """Return the text with up to three lines dropped, cut, replaced, repeated, or changed in a token."""
    lines = text.splitlines()
    all_tokens = re.findall(TOKEN, text)
    for _ in range(chance.randint(1, 3)):
        index = chance.randrange(len(lines))
        other_line = lines[chance.randrange(len(lines))]
        line = lines[index]
        cut = chance.randint(0, len(line))
        token = chance.choice(re.findall(TOKEN, line) or [""])
        number = chance.choice(["0", "1", "-1", "3", "9" * 30])
        mutations = ["", line[:cut], line[cut:], other_line, f"{line}\n{line}"]
        for replacement in ("", chance.choice(all_tokens), token * 2):
            mutations.append(line.replace(token, replacement, 1))
        mutations.append(re.sub(r"(?<![\w%#])\d+", number, line, count=chance.randint(0, 2)))
        lines[index] = chance.choice(mutations)
    return "\n".join(lines)


def mutated_bytes(data, chance):
    """Return the data with a few bytes changed. Half of the changes hit the headers, at the two ends."""
    changed = bytearray(data)
    for _ in range(chance.randint(1, 8)):
        index = chance.choice([chance.randrange(-1024, 64), chance.randrange(len(data))])
        changed[index] = chance.choice([0, 255, chance.randrange(256)])
    return bytes(changed[: rare_cut(len(data), chance)])


def rare_cut(length, chance):
    """Return where to cut something off, one time in ten, and otherwise None."""
    return chance.choice([None] * 9 + [chance.randrange(length)])


def outcomes(read, mutate, original, refusal):
    """Return which of "read" and "refused" occur. Both must, or the mutations are too mild or too wild."""
    seen = set()
    for seed in range(ROUNDS):
        try:
            read(mutate(original, random.Random(seed)))
            seen.add("read")
        except refusal:
            seen.add("refused")
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return seen


def test_ir(compiled):
    text = compiled[0]["ttir"]
    parameters = parse(text).body().arguments
    arguments = tuple(
        Pointer(at) if parameter.type.pointer else 256 for at, parameter in enumerate(parameters)
    )
    program = Program(text, (16, 1, 1), arguments, tuple(Buffer(name, 2**18) for name in "abc"))

    def forecast(ir):
        [estimated] = estimate([(analyse(replace(program, ir=ir)), Options(), None)], H100)
        assert 0 < estimated.time_us < float("inf")

    def emulate(ir):
        evidence = Examiner().evidence(
            None, lambda tiling: TritonLaunch(replace(program, **tiling)), {"ir": ir}, {}
        )
        if evidence.verdict != Verdict.SAME:
            raise IRError

    forecast(text)
    emulate(text)
    assert outcomes(emulate, mutated_text, text, IRError) == {"read", "refused"}
    assert outcomes(forecast, mutated_text, text, IRError) == {"read", "refused"}


def test_cubin(compiled):
    def read(cubin):
        assert all(min(region.counts.values(), default=1) > 0 for region in read_cubin(cubin, 90)[2])

    assert outcomes(read, mutated_bytes, compiled[0]["cubin"], MachineCodeError) == {"read", "refused"}


def test_amdgcn(compiled):
    def mutate(text, chance):
        return mutated_text(text, chance)[: rare_cut(len(text), chance)]

    assert outcomes(read_amdgcn, mutate, compiled[1]["amdgcn"], MachineCodeError) == {"read", "refused"}

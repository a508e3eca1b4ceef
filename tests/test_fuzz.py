"""Mutations of our own kernels' IR and machine code are read, or refused with the parser's own error.

FUZZ_ROUNDS sets the number of mutations for each, for a longer run.
"""

import os
import random
import re
import runpy
from dataclasses import replace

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
KERNELS = {
    "matmul.py": (
        "matmul_kernel",
        "*fp16",
        3,
        {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 32, "GROUP_M": 8, "EVEN_K": False},
    ),
    "row_norm.py": ("row_norm_kernel", "*fp32", 2, {"ROWS": 4, "COLUMNS": 64}),
}
H100 = load_gpu("H100")


@pytest.fixture(scope="module", params=KERNELS)
def compiled(request, pytestconfig):

    name, pointer, pointers, constants = KERNELS[request.param]
    kernel = runpy.run_path(str(pytestconfig.rootpath / "examples" / request.param))[name]
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    kinds = {
        name: "constexpr" if name in constants else pointer if at < pointers else "i32"
        for at, name in enumerate(kernel.arg_names)
    }
    source = triton.compiler.ASTSource(kernel, kinds, constants)
    targets = GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)
    return [triton.compile(source, target).asm for target in targets]


def mutated_text(text, chance):
    lines, words = text.splitlines(), re.findall(r"[\w.%#-]+|\S", text)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(lines)), chance.randrange(len(lines))
        line, cut = lines[at], chance.randint(0, len(lines[at]))
        own = chance.choice(re.findall(r"[\w.%#-]+|\S", line) or [""])
        number = chance.choice(["0", "1", "-1", "3", "9" * 30])
        lines[at] = chance.choice(
            [
                *("", line[:cut], line[cut:], lines[other], f"{line}\n{line}"),
                *(line.replace(own, word, 1) for word in ("", chance.choice(words), own * 2)),
                re.sub(r"(?<![\w%#])\d+", number, line, count=chance.randint(0, 2)),
            ]
        )
    return "\n".join(lines)


def mutated_bytes(data, chance):
    """Half of the changes hit the headers, which lie at the two ends."""
    changed = bytearray(data)
    for _ in range(chance.randint(1, 8)):
        at = chance.choice([chance.randrange(-1024, 64), chance.randrange(len(data))])
        changed[at] = chance.choice([0, 255, chance.randrange(256)])
    return bytes(changed[: chance.choice([len(data)] * 9 + [chance.randrange(len(data))])])


def outcomes(read, mutate, original, refusal):
    """Both must come up, or the mutations are too mild or too wild to show anything."""
    found = set()
    for seed in range(ROUNDS):
        try:
            read(mutate(original, random.Random(seed)))
            found.add("read")
        except refusal:
            found.add("refused")
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return found


def test_ir(compiled):
    parameters = parse(text := compiled[0]["ttir"]).body().arguments
    arguments = tuple(
        Pointer(at) if parameter.type.pointer else 256 for at, parameter in enumerate(parameters)
    )
    program = Program(text, (16, 1, 1), arguments, tuple(Buffer(name, 2**18) for name in "abc"))

    def forecast(ir):
        [found] = estimate([(analyse(replace(program, ir=ir)), Options(), None)], H100)
        assert 0 < found.time_us < float("inf")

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
        return mutated_text(text, chance)[: chance.choice([None] * 9 + [chance.randrange(len(text))])]

    assert outcomes(read_amdgcn, mutate, compiled[1]["amdgcn"], MachineCodeError) == {"read", "refused"}

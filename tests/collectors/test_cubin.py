"""Our reading of NVIDIA binaries, held against NVIDIA's own tools."""

import re
import subprocess
from collections import Counter

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from collectors.disasm.amdgcn import read_amdgcn
from collectors.disasm.cubin import read_cubin

MNEMONICS = {
    "tensor": "HMMA HGMMA",
    "load": "LDG LDGSTS",
    "store": "STG",
    "shuffle": "SHFL REDUX",
    "barrier": "BAR",
    "spill": "LDL STL",
}


@triton.jit
def product(a, b, n):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(n):
        total = tl.dot(tl.load(a + step * 4096 + at), tl.load(b + at + step * 64), tl.exp(total))
    tl.store(b + at, total - tl.max(total, 1)[:, None])


SHARED = r"\b(?:LDS|STS)M?\b[.\w]*"


def moved_bytes(mnemonic):
    name, *parts = mnemonic.split(".")
    if name.endswith("M"):
        return 4 * int(parts[-1]) if parts[-1] in ("2", "4") else 4
    return next((int(part.lstrip("US")) // 8 for part in parts if part.lstrip("US").isdigit()), 4)


def tool(name, *arguments):
    command = [getattr(triton.knobs.nvidia, name).path, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("capability", "num_warps"), [(80, 1), (90, 4), (120, 4)])
def test_counts_loops_and_resources_agree(tmp_path, capability, num_warps):
    source = triton.compiler.ASTSource(product, {"a": "*fp16", "b": "*fp16", "n": "i32"})
    cubin = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": num_warps}).asm["cubin"]
    (tmp_path / "a.cubin").write_bytes(cubin)
    registers, spill_bytes, (outside, loop) = read_cubin(cubin, capability)
    assert f"REG:{registers} STACK:{spill_bytes} " in tool("cuobjdump", "-res-usage", tmp_path / "a.cubin")
    assert (spill_bytes > 0) == (num_warps == 1)
    text = tool("nvdisasm", "-c", tmp_path / "a.cubin").rpartition("EXIT")[0]
    body = re.search(r"^(\.L_x_\d+):.*?BRA[^\n]*`\(\1\)", text, re.DOTALL | re.MULTILINE)[0]
    for listing, counts in (
        (text, Counter(outside.counts) + Counter(loop.counts)),
        (body, Counter(loop.counts)),
    ):
        listed_counts = Counter(re.findall(r"\*/\s+(?:@\S+ )?([A-Z]\w+)", listing))
        for kind, names in MNEMONICS.items():
            assert counts[kind] == sum(listed_counts[name] for name in names.split()), kind
    assert loop.copies == body.count("LDGSTS")
    assert loop.tensor_waits == body.count("WARPGROUP.DEPBAR") >= (capability == 90)
    assert outside.shared_bytes + loop.shared_bytes == sum(map(moved_bytes, re.findall(SHARED, text))) > 0
    assert loop.stall_clocks >= sum(loop.counts.values()) / 2


@triton.jit
def ends_in_a_loop(x, n):
    for step in range(4):
        at = step * 128 + tl.arange(0, 128)
        tl.store(x + at, tl.erf(tl.load(x + at % n)))


@pytest.mark.parametrize("capability", [80, 90, 120])
def test_a_loop_that_exits_the_kernel_is_found(capability):
    source = triton.compiler.ASTSource(ends_in_a_loop, {"x": "*fp32", "n": "i32"})
    cubin = triton.compile(source, GPUTarget("cuda", capability, 32)).asm["cubin"]
    assert [region.counts.get("store", 0) for region in read_cubin(cubin, capability).regions] == [0, 1]


def test_amds_spills_through_a_buffer_are_no_loads():
    code = "\tbuffer_load_dword v1, off, s[0:3], 0 ; 4-byte Folded Reload\n"
    code += "\tbuffer_load_dword v2, v0, s[0:3], 0\n"
    assembly = code + ".Lfunc_end0:\n.vgpr_count: 3\n.private_segment_fixed_size: 4"
    assert read_amdgcn(assembly).regions[0].counts == {"spill": 1, "load": 1}

"""Reading CUDA and HIP kernels. Each is compiled for real, and its counts are known from its source."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from collectors.backends.cuda.rtc import compiler_for, find_rocm_library
from collectors.backends.cuda.source import Variant
from collectors.disasm.cubin import read_cubin
from hardware_specs import load_gpu
from perfmodel.limits import exceeded_limit
from perfmodel.program import Buffer, CompilerFacts, Pointer
from perfmodel.threads import executor
from perfmodel.threads.analyse import analyse_threads
from perfmodel.threads.llvm import read_llvm
from perfmodel.threads.memory import ThreadProgram
from perfmodel.threads.ptx import read_ptx

SOURCE = (Path(__file__).parents[1] / "scripts/threads.cu").read_text()
KEYS = (8 * np.arange(8192, dtype=np.int32)).view(np.uint8)
BUFFERS = Buffer("y", 2**20), Buffer("x", 2**26), Buffer("keys", len(KEYS), KEYS)
AMD = pytest.param("gfx90a", marks=pytest.mark.skipif(not find_rocm_library("hiprtc"), reason="needs hipRTC"))


@cache
def binary(target):
    return compiler_for(target).compile(Variant(SOURCE, "contiguous", (), (), ()))


@pytest.fixture(params=["sm_90", AMD])
def target(request, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    return request.param


def analysed(target, name, n=1000, grid=(64, 1, 1)):
    """Return the workload of one kernel of `threads.cu`, in blocks of 128 threads."""
    if target == "sm_90":
        code = read_ptx(binary(target).ir, name)
        regions = read_cubin(binary(target).code, 90, name)[2]
    else:
        code = read_llvm(binary(target).ir, name)
        regions = ()
    program = ThreadProgram(
        grid=grid,
        block=(128, 1, 1),
        dynamic_shared_bytes=512,
        warp_size=32,
        arguments=(Pointer(0), Pointer(1), Pointer(2), n),
        buffers=BUFFERS,
    )
    return analyse_threads(code, program, CompilerFacts(32, 0, 0, regions=regions), "threads.cu")


def loads_of(workload, buffer="x"):
    [loads] = [
        traffic for traffic in workload.threads.traffic if traffic.buffer == buffer and traffic.kind == "load"
    ]
    return loads


@pytest.mark.parametrize(
    ("name", "sectors"),
    [
        ("contiguous", 4),
        ("strided", 32),
        ("vectors", 16),
        ("gathered", 32),
        ("float_address", 2),
        ("staged_keys", 32),
        ("volatile_index", 32),
        ("local_table", 32),
        ("structures", 32),
        ("searching", 4),
        ("switching", 4),
    ],
)
def test_a_warps_sectors_follow_its_addresses(target, name, sectors):
    workload = analysed(target, name)
    assert loads_of(workload).sectors / loads_of(workload).requests == sectors
    assert workload.assumptions == ()


@pytest.mark.parametrize("name", ["volatile_index", "local_table"])
def test_an_index_in_local_memory_stays_in_bounds(target, name):
    reads = analysed(target, name).footprint.reads["x"]
    assert 0 <= reads.first_byte < 32
    assert 32 * 8191 < reads.end_byte <= 32 * 8192


@pytest.mark.parametrize("grid", [(8, 200, 1), (8, 6400, 1), (256, 200, 1), (9, 260, 1), (70, 60_000, 1)])
def test_blocks_that_return_at_once_are_not_counted_as_busy(target, grid):
    workload = analysed(target, "bounded", n=200, grid=grid)
    assert workload.programs * workload.threads.busy_share == pytest.approx(8 * 200, rel=0.08)
    assert workload.threads.busy_box == pytest.approx((8, 200, 1), rel=0.03)
    assert loads_of(workload).requests == 4 * 64


def test_half_of_a_triangular_grid_is_busy(target):
    workload = analysed(target, "lower_half", grid=(100, 100, 1))
    assert workload.threads.busy_share == pytest.approx(0.5, abs=0.05)


def test_a_division_by_a_constant_is_followed(target):
    assert analysed(target, "divided").footprint.reads["x"].end_byte == 4 * (8191 // 3 * 3 + 1)


@pytest.mark.parametrize(("name", "ways"), [("conflicting", 32), ("padded", 1)])
def test_bank_conflicts_are_counted(target, name, ways):
    shared = analysed(target, name).threads.shared
    assert shared.wavefronts == ways * shared.requests > 0


@pytest.mark.parametrize(
    ("name", "n", "requests"),
    [
        ("long_loop", 100_003, 4 * 100_003),
        ("uneven_loop", 5000, 4 * 5000),
        ("first_warp", 1, 1),
        ("volatile_counter", 5000, 4 * 5000),
    ],
)
def test_a_warp_runs_for_as_long_as_any_of_its_threads(target, name, n, requests):
    assert loads_of(analysed(target, name, n)).requests == pytest.approx(requests)


@pytest.mark.parametrize("n", np.random.default_rng(0).integers(20, 70, 3).tolist())
@pytest.mark.parametrize("name", ["long_loop", "triangle"])
def test_skipping_through_a_loop_gives_what_running_it_does(target, name, n, monkeypatch):
    skipped = analysed(target, name, n)
    monkeypatch.setattr(executor.Executor, "_skip_iterations", lambda *_: False)
    whole = analysed(target, name, n)
    assert loads_of(whole).requests == 4 * (n if name == "long_loop" else n * (n + 1) / 2)
    assert loads_of(skipped).requests == pytest.approx(loads_of(whole).requests, rel=0.12)
    assert skipped.footprint.reads["x"].end_byte == whole.footprint.reads["x"].end_byte


def test_blocks_that_read_the_same_rows_share_them(target):
    assert [loads_of(analysed(target, name)).new_shares[0] for name in ("long_loop", "contiguous")] == [0, 1]


def test_matrix_instructions_are_counted(target):
    expected = {"bf16": 4 * 2 * 16 * 8 * 16} if target == "sm_90" else {"fp16": 4 * 2 * 16**3}
    assert analysed(target, "matrices").threads.tensor_flops == expected


def test_every_kernel_is_followed_and_says_what_it_guessed(target):
    names = [
        name
        for name in re.findall(r"KERNEL\((\w+)\) ", SOURCE)
        if re.search(rf"[@ ]{name}\(", binary(target).ir)
    ]
    workloads = {name: analysed(target, name, n) for name in names for n in range(5)}
    guessing = {
        name for name, workload in workloads.items() if workload.assumptions or workload.unknown_operations
    }
    assert guessing - {"switching"} == {"escaping", "calling"}


def test_machine_code_gives_the_counts_of_an_unrolled_loop(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    work = analysed("sm_90", "long_loop", 16_000).threads
    assert (work.counts["load"], work.counts["float"]) == pytest.approx((64_000, 64_000), rel=0.01)
    assert work.chain["load_waits"] <= 16_000 / 4


def test_a_block_on_rdna_has_the_registers_of_two_compute_units():
    fits = [
        not exceeded_limit(CompilerFacts(count, 0, 0), 32, (1,), load_gpu("W7800")) for count in (192, 193)
    ]
    assert fits == [True, False]

"""The values that emulated CUDA kernels compute. Each is compiled for real, and compared with numpy."""

import math

import numpy as np
import pytest

from collectors.backends.cuda.rtc import compiler_for
from collectors.backends.cuda.source import Variant
from perfmodel.emulation.atomics import combine_in_turn, swap_in_turn
from perfmodel.emulation.checked_memory import CheckedBuffer, CheckedMemory
from perfmodel.emulation.sampling import run_grid
from perfmodel.emulation.tensor_memory import OutOfBounds
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.memory import ThreadProgram
from perfmodel.threads.ptx import read_ptx
from perfmodel.threads.shared_races import RacingEmulator

THREADS = 256
X = (3 * np.random.default_rng(0).standard_normal(THREADS)).astype(np.float32)
HALVES = X.astype(np.float16)
WARPS = X.reshape(-1, 32)
HEADERS = "#include <math.h>\n#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <mma.h>\n"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


def emulated(body):
    """Run one block, in which thread `i` has `v = x[i]`. Return `y`, at first zeros, and the emulator."""
    headers = HEADERS if "half" in body or "bfloat" in body else "#include <math.h>\n"
    start = "int i = threadIdx.x; float v = x[i]; __shared__ __align__(32) float s[256];"
    source = f'{headers}extern "C" __global__ void k(float* y, float* x) {{ {start} {body}; }}'
    code = read_ptx(compiler_for("sm_90").compile(Variant(source, "k", (), (), ())).ir, "k")
    y = np.zeros_like(X)
    buffers = (Buffer("y", y.nbytes), Buffer("x", X.nbytes))
    program = ThreadProgram((1, 1, 1), (THREADS, 1, 1), 0, 32, (Pointer(0), Pointer(1)), buffers)
    memory = CheckedMemory(
        [CheckedBuffer("y", y.view(np.uint8), None), CheckedBuffer("x", X.view(np.uint8), None)]
    )
    emulator = RacingEmulator(code, program, [(0, 0, 0)], memory, 10**9)
    emulator.run()
    return y, emulator


EXPRESSIONS = {
    "expf(5 * v) + expf(-INFINITY * fabsf(v))": np.exp(5 * X),
    "logf(fabsf(v)) * log1pf(v * v)": np.log(abs(X)) * np.log1p(X * X),
    "tanhf(v) / erff(v)": np.tanh(X) / np.vectorize(math.erf)(X),
    "powf(fabsf(v), v) * sinf(v)": abs(X) ** X * np.sin(X),
    "fmaxf(sqrtf(v), -1) + roundf(v) + (unsigned)v": np.where(X < 0, -1, abs(X) ** 0.5)
    + X.round()
    + X.clip(0) // 1,
    "!(sqrtf(v) < 1)": (X < 0) | (X >= 1),
    "__half2float(__hmul(__float2half(v), __float2half(v)))": HALVES * HALVES,
    "__high2float(__hadd2(__floats2half2_rn(1, v), __floats2half2_rn(2, 1)))": HALVES + np.float16(1),
    "__bfloat162float(__float2bfloat16(259 + 0 * i + (v > 99)))": np.full(THREADS, 260),
    "__shfl_down_sync(~0, v, 4, 8)": X.reshape(-1, 8)[:, [4, 5, 6, 7, 4, 5, 6, 7]],
    "__shfl_up_sync(~0, v, 1)": WARPS[:, [0, *range(31)]],
    "__shfl_sync(~0, v, 3, 16)": X[3::16].repeat(16),
    "__popc(__ballot_sync(~0, v > 0))": (WARPS > 0).sum(axis=1).repeat(32),
    "__byte_perm(i, 7, 0x1104)": 7 + 256 * np.arange(THREADS),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_has_the_value_that_numpy_gives(expression):
    y, emulator = emulated(f"y[i] = {expression}")
    assert emulator.faithful
    np.testing.assert_allclose(y, EXPRESSIONS[expression].ravel(), rtol=2e-5, atol=1e-6)


def test_an_option_that_is_not_followed_is_owned_up_to():
    _, emulator = emulated('asm("max.NaN.f32 %0, %1, %1;" : "=f"(y[i]) : "f"(v))')
    assert not emulator.faithful


def test_fragments_are_multiplied_in_their_stated_layouts():
    y, _ = emulated("""
        using namespace nvcuda::wmma;
        __half* h = (__half*)s;
        h[i] = __float2half(v);
        __syncthreads();
        if (i >= 32) return;
        fragment<matrix_a, 16, 16, 16, __half, row_major> a;
        fragment<matrix_b, 16, 16, 16, __half, col_major> b;
        fragment<accumulator, 16, 16, 16, float> c;
        load_matrix_sync(a, h, 16);
        load_matrix_sync(b, h, 16);
        load_matrix_sync(c, x, 16, mem_row_major);
        mma_sync(c, a, b, c);
        store_matrix_sync(y, c, 16, mem_col_major)""")
    matrix = HALVES.reshape(16, 16).astype(np.float32)
    np.testing.assert_allclose(y.reshape(16, 16).T, matrix @ matrix.T + X.reshape(16, 16), atol=1e-3)


def test_atomics_hand_out_tickets_and_swap_in_loops():
    compacted, _ = emulated("if (v > 0) y[1 + atomicAdd((int*)y, 1)] = v")
    assert list(compacted[1 : 1 + (X > 0).sum()]) == list(X[X > 0])
    largest, _ = emulated("""
        int found = *(int*)y, assumed;
        do {
            assumed = found;
            found = atomicCAS((int*)y, assumed, __float_as_int(fmaxf(v, __int_as_float(assumed))));
        } while (found != assumed)""")
    assert largest[0] == X.max()


@pytest.mark.parametrize("barrier", ["__syncthreads()", ""])
def test_a_missing_barrier_changes_the_result(barrier):
    y, emulator = emulated(f"s[i] = v; {barrier}; y[i] = s[255 - i]")
    assert emulator.has_raced == (not barrier)
    assert np.array_equal(y, X[::-1]) == bool(barrier)


def test_faults_of_memory_are_noticed():
    with pytest.raises(OutOfBounds, match="writes outside `y`"):
        emulated("y[i + 1] = v")
    _, emulator = emulated("if (i == 0) *(float4*)y = *(float4*)(x + 1)")
    assert emulator.is_misaligned


@pytest.mark.parametrize("seed", range(10))
def test_atomics_act_as_if_threads_took_turns(seed):
    addresses, given, expected = np.random.default_rng(seed).integers(0, 4, (3, 40))
    memory = [1, 2, 3, 0]
    held = np.array(memory)[addresses]
    seen = []
    for address, value in zip(addresses, given, strict=True):
        seen.append(memory[address])
        memory[address] += value
    found, final = combine_in_turn("add", addresses, held, given)
    assert (list(found), list(final)) == (seen, [memory[address] for address in addresses])

    found, final = swap_in_turn(addresses, held, expected, given)
    changes = np.where(found == expected, given - expected, 0)
    assert list(final - held) == list(np.bincount(addresses, changes)[addresses])


@pytest.mark.parametrize(("allowance", "is_whole"), [(10**6, True), (10**3, False)])
def test_a_grid_runs_whole_if_it_can_and_its_ends_in_any_case(allowance, is_whole):
    ran = []

    def run_batch(ids, _):
        ran.extend(map(tuple, ids))
        return 10 * len(ids)

    share, work = run_grid((30, 20, 2), 128, run_batch, allowance)
    assert {(0, 0, 0), (29, 19, 1)} <= set(ran)
    assert len(set(ran)) == len(ran) == round(share * 1200)
    assert (share == 1, work <= allowance) == (is_whole, True)

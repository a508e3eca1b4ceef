"""The output check works on any device, so the CPU can test it."""

import pytest
import torch

from collectors.backends.triton.call import TritonCall
from collectors.measure.comparison import difference_between, tolerance
from collectors.measure.guarded_copies import GuardedCopies
from perfmodel.workload import Extent, Footprint


def sandbox_after(baseline, reads=("x",)):
    torch.manual_seed(0)
    call = TritonCall(None, {"x": torch.randn(1000), "y": torch.zeros(1000)}, (1,))
    whole = Extent(0, 4000, 4000, True)
    sandbox = GuardedCopies(call, Footprint({}, dict.fromkeys(reads, whole), {"y": whole}, (), "", ""), ())
    sandbox.reset()
    baseline(**sandbox.call.arguments)
    assert sandbox.learn_reference() is None
    return sandbox


def fault_of(sandbox, kernel):
    sandbox.reset()
    kernel(**sandbox.call.arguments)
    return sandbox.fault()


def relu(x, y):
    y.copy_(x.relu())


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (lambda x, y: y.copy_(x.relu() * (1 + 1e-6)), None),
        (lambda x, y: y.copy_(x.relu() * 1.01), "`y` is off"),
        (lambda x, y: y.masked_scatter_(x > 0, x[x > 0]), "unwritten"),
        (lambda x, y: (relu(x, y), y.as_strided((1001,), (1,))[-1].zero_()), "writes outside `y`"),
        (lambda x, y: (relu(x, y), x[5].zero_()), "changes its input `x`"),
    ],
)
def test_faults(kernel, expected):
    fault = fault_of(sandbox_after(relu), kernel)
    assert expected in fault if expected else fault is None


@pytest.mark.parametrize(
    "step", [lambda x, y: y.copy_(x + 2), lambda x, y: y.copy_(x), lambda x, y: y.add_(1)]
)
def test_an_overrun_that_reads_guard_bytes_does_not_write_them_back_unchanged(step):
    sandbox = sandbox_after(step, reads=("x", "y"))
    fault = fault_of(sandbox, lambda x, y: step(x.as_strided((1024,), (1,)), y.as_strided((1024,), (1,))))
    assert fault == "writes outside `y`"


def test_an_update_in_place_is_restored_before_each_run():
    sandbox = sandbox_after(lambda x, y: y.add_(x), reads=("x", "y"))
    assert [fault_of(sandbox, lambda x, y: y.add_(x)) for _ in range(3)] == [None] * 3


def test_skipping_a_tiny_update_is_wrong():
    sandbox = sandbox_after(lambda x, y: (relu(x, y), x.add_(1e-5)))
    assert "`x` is off" in fault_of(sandbox, relu)


def test_aliases_strides_and_offsets_survive():
    whole = torch.arange(64.0).view(8, 8)
    sandbox = GuardedCopies(TritonCall(None, {"a": whole, "b": (whole.T[1:], 3)}, (1,)), None, ())
    sandbox.reset()
    a, (b, _) = sandbox.call.arguments.values()
    a.neg_()
    assert torch.equal(b, -whole.T[1:])
    assert whole[1, 1] == 9


def test_a_kernel_with_no_output_or_a_random_one_cannot_be_checked():
    idle = GuardedCopies(TritonCall(None, {"x": torch.ones(4)}, (1,)), None, ())
    idle.reset()
    assert "no output" in idle.learn_reference()
    noisy = sandbox_after(lambda x, y: y.normal_())
    noisy.call.arguments["y"].normal_()
    assert "each time" in noisy.learn_noise()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn])
def test_rounding_passes_and_a_lost_term_fails(dtype):
    terms = torch.randn(2000, 32, generator=torch.Generator().manual_seed(0))
    want, reordered, short = (
        total.to(dtype) for total in (terms.sum(1), terms.cumsum(1)[:, -1], terms[:, 1:].sum(1))
    )
    assert difference_between(reordered.contiguous(), want).within(tolerance(dtype, ()))
    assert not difference_between(short, want).within(tolerance(dtype, ()))


def test_a_huge_filler_does_not_hide_errors_elsewhere():
    want = torch.tensor([-1e30, 1.0, 2.0, 3.0] * 100)
    got = want.clone()
    got[5] = 7.0
    assert not difference_between(got, want).within(tolerance(torch.float32, ()))


def test_integers_must_be_equal():
    assert not difference_between(torch.tensor([10**9]), torch.tensor([10**9 + 1])).within(
        tolerance(torch.int64, ())
    )


def test_complex_outputs_get_the_tolerance_of_their_parts():
    sandbox = GuardedCopies(TritonCall(None, {"y": torch.randn(64, dtype=torch.complex64)}, (1,)), None, ())

    def fault_after(factor):
        sandbox.reset()
        sandbox.call.arguments["y"].mul_(factor)
        return sandbox.fault()

    fault_after(2j)
    assert sandbox.learn_reference() is None
    assert (fault_after(2.000001j), "is off" in fault_after(2.1j)) == (None, True)


ROWS = 70_001
WIDTH = 250
TOUCHED = [3, 40_000, ROWS - 1]


def append(keys, cache):
    cache[TOUCHED] = keys


def accumulate(keys, cache):
    cache[TOUCHED] += keys


def past_the_end(cache):
    return cache.as_strided((cache.numel() + 1,), (1,))[-1]


@pytest.mark.parametrize("baseline", [append, accumulate])
def test_a_storage_with_no_room_for_a_copy_is_still_checked_in_full(baseline):
    cache = torch.zeros(ROWS, WIDTH)
    call = TritonCall(None, {"keys": torch.randn(3, WIDTH), "cache": cache}, (1,))
    rows = Extent(0, cache.nbytes, 3000, False)
    reads = dict.fromkeys(["keys"] if baseline is append else ["keys", "cache"], rows)
    sandbox = GuardedCopies(call, Footprint({}, reads, {"cache": rows}, (), "", ""), (), room_bytes=2**20)
    assert cache.untyped_storage().nbytes() == 0
    sandbox.reset()
    baseline(**sandbox.call.arguments)
    assert sandbox.learn_reference() is None
    assert sandbox.outputs[0].expected.data.nbytes < 2**15

    def fault_with(mistake):
        return fault_of(sandbox, lambda keys, cache: (baseline(keys, cache), mistake(cache)))

    assert fault_with(lambda cache: cache[3].mul_(1 + 1e-6)) is None
    assert not sandbox.has_baseline_bits()
    assert "`cache`" in fault_with(lambda cache: cache[3].mul_(1.01))
    assert "`cache`" in fault_with(lambda cache: cache[60_000, 7].zero_())
    assert "`cache`" in fault_with(lambda cache: cache.zero_())
    assert fault_with(lambda cache: past_the_end(cache).zero_()) == "writes outside `cache`"
    assert "`cache`" in fault_of(sandbox, lambda keys, cache: None)
    assert fault_of(sandbox, baseline) is None
    sandbox.restore_updated()
    baseline(**sandbox.call.arguments)
    assert sandbox.has_baseline_bits()


def test_a_huge_input_is_checked_and_one_that_fits_is_copied():
    cache = torch.zeros(ROWS, WIDTH)
    call = TritonCall(None, {"keys": torch.empty(3, WIDTH), "cache": cache}, (1,))
    rows = Extent(0, 3000, 3000, False)
    footprint = Footprint({}, {"cache": rows}, {"keys": rows}, (), "", "")
    assert not GuardedCopies(call, footprint, (), room_bytes=2 * cache.nbytes).has_freed_storages
    sandbox = GuardedCopies(call, footprint, (), room_bytes=cache.nbytes)
    sandbox.reset()
    sandbox.call.arguments["keys"].copy_(sandbox.call.arguments["cache"][TOUCHED])
    assert sandbox.learn_reference() is None
    assert "`keys` is off" in fault_of(sandbox, lambda keys, cache: keys.copy_(cache[[3, 4, 5]]))
    fault = fault_of(sandbox, lambda keys, cache: (keys.copy_(cache[TOUCHED]), cache[9].zero_()))
    assert fault == "changes its input `cache`"

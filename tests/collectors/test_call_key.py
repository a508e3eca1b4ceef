import random

import pytest
import torch
import triton
import triton.language as tl

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import constant_names, key_of
from collectors.records.launch import ALL_KEPT
from collectors.runtime.call_cache import CallCache


def test_calls_are_told_apart_by_all_that_can_change_a_result_or_a_time(capture):
    found = capture("identities")
    calls = {}
    for launch in found.launches:
        calls.setdefault(launch.kernel, []).append(launch.calls)
    assert (len(calls), found.warnings) == (19, ())
    assert calls == {name: [2] if name.startswith("same") else [1, 1] for name in calls}


def test_launches_that_differ_in_a_loop_count_give_one_total_in_either_order(tuner):
    first, second = (
        tuner.document("predict", tuner.script("loop_count"), "--gpu", "H100", "--", *steps)
        for steps in ((3, 3001), (3001, 3))
    )
    short, long = (kernel["time_us"] for kernel in first["kernels"])
    assert long > 50 * short
    assert first["total"]["time_us"] == pytest.approx(second["total"]["time_us"])


def test_a_long_loop_over_an_integer_is_counted_with_the_nearest_and_says_so(capture):
    found = capture("loop_count", *range(2, ALL_KEPT + 5))
    assert [launch.calls for launch in found.launches] == [1] * (ALL_KEPT - 1) + [4]
    assert "counted with the nearest" in found.warnings[0]


@triton.jit
def kernel(x, y, pair, count, factor, CONSTANT: tl.constexpr):
    pass


def test_the_cache_never_takes_one_key_for_another():
    chance, storage = random.Random(0), torch.zeros(64)
    views = [storage[:8], storage[1:9], storage[4:12], storage[32:40], storage[:16:2], torch.zeros(8)]

    def digest(args, kwargs):
        return key_of(TritonCall.of(kernel, args, kwargs)).digest

    cache, seen = CallCache(kernel.arg_names, constant_names(kernel), digest), set()
    for _ in range(3000):
        pair = chance.choice([None, (chance.choice(views), 1)])
        args = (*chance.choices(views, k=2), pair, chance.choice([1, True]), chance.random())
        kwargs = {"CONSTANT": chance.choice([0.5, 0.25, (0.5,), (0.25,)]), "grid": (chance.choice([1, 2]),)}
        seen.add(found := cache.find(args, kwargs))
        assert found == digest(args, kwargs)
    assert 100 < len(seen) < 3000

import pytest
import torch
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from collectors.runtime.arguments import tensors_in
from collectors.runtime.call_cache import CallCache
from collectors.runtime.traits import traits


def test_a_tensor_given_twice_is_decided_once_and_still_told_apart():
    decided = []
    memo = CallCache("abc", (), lambda *_: decided.append(1) or len(decided))
    x, y = torch.zeros(4), torch.zeros(8)
    calls = [(x, x, x), (x, x, x), (x, y, x), (x, y, y), (x, y, x), (x, x, x)]
    assert [memo.find(call, {}) for call in calls] == [1, 1, 2, 3, 2, 1]


def decisions(*arguments):
    decided = []
    cache = CallCache("a", (), lambda *_: decided.append(1) or len(decided))
    return [cache.find((argument,), {}) for argument in arguments]


def gluon_descriptor(tensor):
    return GluonDescriptor.from_tensor(tensor, [16, 16], NVMMASharedLayout(0, 32, 2))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tensor: (tensor, 1),
        lambda tensor: TensorDescriptor.from_tensor(tensor, [16, 16]),
        gluon_descriptor,
    ],
)
def test_a_tensor_inside_an_argument_is_seen_with_its_device(wrap):
    here, elsewhere = torch.zeros(32, 32), torch.zeros(32, 32, device="meta")
    assert tensors_in(wrap(here))[0] is here
    assert decisions(wrap(here), wrap(elsewhere), wrap(torch.ones(32, 32))) == [1, 2, 1]


@pytest.mark.parametrize(("hip", "expected"), [("7.0", [1, 2, 1]), (None, [1, 1, 1])])
def test_on_amd_a_view_of_a_storage_over_2_gb_is_another_call(monkeypatch, hip, expected):
    monkeypatch.setattr(torch.version, "hip", hip)
    small, large = (torch.empty(size, dtype=torch.uint8, device="meta")[:64] for size in (2**31 - 1, 2**31))
    assert decisions(small, large, small) == expected
    assert (traits(small) != traits(large)) == bool(hip)

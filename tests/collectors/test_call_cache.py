import torch

from collectors.runtime.call_cache import CallCache


def test_a_tensor_given_twice_is_decided_once_and_still_told_apart():
    decided = []
    memo = CallCache("abc", (), lambda *_: decided.append(1) or len(decided))
    x, y = torch.zeros(4), torch.zeros(8)
    calls = [(x, x, x), (x, x, x), (x, y, x), (x, y, y), (x, y, x), (x, x, x)]
    assert [memo.find(call, {}) for call in calls] == [1, 1, 2, 3, 2, 1]

from types import SimpleNamespace

import torch

from collectors.child.call_memo import CallMemo


def test_a_tensor_given_twice_is_decided_once_and_still_told_apart():
    decided = []
    memo = CallMemo(SimpleNamespace(arg_names="abc"), (), lambda *_: decided.append(1) or len(decided))
    x, y = torch.zeros(4), torch.zeros(8)
    calls = [(x, x, x), (x, x, x), (x, y, x), (x, y, y), (x, y, x), (x, x, x)]
    assert [memo.find(each, {}) for each in calls] == [1, 1, 2, 3, 2, 1]

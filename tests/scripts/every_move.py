"""Runs a script, and checks that each move of a launch, and all together, give the launch's own bits.

It prints the transformations that it ran. Usage: every_move.py SCRIPT ARGS...
"""

import json
import os
import runpy
import sys

import torch

from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recording import record
from collectors.records.script import Script
from collectors.records.transformations import joined, split
from collectors.runtime.arguments import tensors_in
from hardware_specs import load_gpu
from tuner.search.moves import accumulated

EXTRA_MOVES = json.loads(os.environ.get("EXTRA_MOVES", "[]"))


def tensors_after(call, variant):
    copy = call.with_tensors(lambda tensor: tensor.clone())
    copy.prepare(variant).first()
    return tensors_in(*copy.arguments.values())


def check(call, launch):
    def blank(tensor):  # An output may hold an earlier launch's result.
        return tensor.fill_(0) if tensor is call.arguments["out"] else tensor

    call.with_tensors(blank)
    moves = record(call, call.key(), Script(os.devnull)).moves({}, load_gpu("H100")) + EXTRA_MOVES
    variants = [joined({}, move) for move in moves]
    expected = tensors_after(call, {})
    for variant in [*variants, *accumulated(variants)[-1:]]:
        torch.testing.assert_close(tensors_after(call, variant), expected, rtol=0, atol=0, msg=str(variant))
        print(json.dumps(split(variant)[1]))
    return launch()


intercept_launches(check)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")

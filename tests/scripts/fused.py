"""A kernel as Inductor generates it, behind Inductor's own decorator. The arguments are its sizes.

Inductor has one configuration for it. With `TABLE` set, that exported module is applied first.
"""

import os
import runpy
import sys

import torch
import triton
import triton.language as tl
from torch._dynamo.device_interface import CpuInterface
from torch._inductor import config
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
from torch._inductor.runtime.triton_heuristics import CachingAutotuner, cached_autotune

# Left alone, it would go around a fake driver.
config.use_static_triton_launcher = False
triton_helpers.set_driver_to_gpu = lambda: None
CachingAutotuner.get_device_interface = lambda _: CpuInterface
CpuInterface.exchange_device = CpuInterface.maybe_exchange_device = lambda index: index

if "TABLE" in os.environ:
    runpy.run_path(os.environ["TABLE"])["apply"]()


# Inductor spells its hints so: size_hints={'x': 4096}
@cached_autotune(
    size_hints={"x": 4096},
    configs=[triton.Config({"XBLOCK": 16}, num_warps=1, num_stages=1)],
    triton_meta={
        "signature": {"source": "*fp32", "target": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, 1024, 32),
        "constants": {},
        "configs": [{(at,): [["tt.divisibility", 16]] for at in (0, 1)}],
    },
    heuristic_type=HeuristicType.POINTWISE,
    inductor_meta={"grid_type": "Grid1D"},
)
@triton.jit
def triton_poi_fused_mul_0(source, target, xnumel, XBLOCK: tl.constexpr):
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(target + index, 2 * tl.load(source + index, index < xnumel), index < xnumel)


for size in map(int, sys.argv[1:]):
    x, out = torch.randn(size, device="cuda"), torch.empty(size, device="cuda")
    triton_poi_fused_mul_0.run(x, out, size, stream=0)
    torch.testing.assert_close(out, 2 * x)

"""A kernel behind the autotuner that `torch.compile` uses, launched as its generated code does."""

import sys

import torch
import triton
import triton.language as tl
from torch._dynamo.device_interface import CpuInterface
from torch._inductor import config
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

# Left alone, it would go around a fake driver.
config.use_static_triton_launcher = False
triton_helpers.set_driver_to_gpu = lambda: None
CachingAutotuner.get_device_interface = lambda _: CpuInterface
CpuInterface.exchange_device = CpuInterface.maybe_exchange_device = lambda index: index


@triton.jit
def doubled(source, target, xnumel, BLOCK: tl.constexpr, XBLOCK: tl.constexpr):
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(target + index, BLOCK * tl.load(source + index, index < xnumel), index < xnumel)


signature = {"source": "*fp32", "target": "*fp32", "xnumel": "i64"}
theirs = CachingAutotuner(
    doubled,
    {
        "signature": signature | {"BLOCK": "constexpr", "XBLOCK": "constexpr"},
        "device": DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, 1024, 32),
        "constants": {"BLOCK": 2},
        "configs": [{(at,): [["tt.divisibility", 16]] for at in (0, 1)}],
    },
    [triton.Config({"XBLOCK": 64}, num_warps=1, num_stages=1)],
    *(None, [], False, HeuristicType.POINTWISE),
    inductor_meta={"grid_type": "Grid1D"},
)
x = torch.ones(int(sys.argv[1]), device="cuda")
for _ in range(2):
    theirs.run(x, torch.empty_like(x), len(x), stream=0)

"""Ordinary programs around one kernel. The first argument names one, and each launches on 1,024 times n."""

import io
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
import torch.utils.checkpoint
import triton
import triton.language as tl
from torch.utils.data import DataLoader, TensorDataset


@triton.jit
def scale(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) * 2, mask=at < n)


def double(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    y, n = torch.empty(x.shape, device="cuda"), x.numel()
    scale[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n, BLOCK=1024)
    return y


def data(n):
    return torch.randn(1024 * n, device="cuda")


def loader():
    for (batch,) in DataLoader(TensorDataset(torch.randn(8, 512)), 2, num_workers=1, pin_memory=True):
        double(batch.to("cuda", non_blocking=True).flatten())


def checkpoint():
    for n, place in enumerate(("cuda", torch.device("cuda:0"), None), 1):
        torch.save({"weight": data(n)}, saved := io.BytesIO())
        double(torch.load(io.BytesIO(saved.getvalue()), map_location=place)["weight"])


def threads():
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda i: double(data(1 + i % 2)), range(12)))
    threading.Thread(target=lambda: time.sleep(0.1) or double(data(3))).start()


def one_rank():
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29511", RANK="0", WORLD_SIZE="1")
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024).cuda(), device_ids=[0])
    (x := model(data(1))).sum().backward()
    dist.all_reduce(x := x.detach(), group=dist.new_group([0], backend="nccl"))
    dist.barrier()
    double(x)


def rank(index, size):
    dist.init_process_group("nccl", init_method="tcp://127.0.0.1:29512", rank=index, world_size=size)
    dist.all_reduce(x := data(1))
    double(x)
    double(data(2 + index))


def spawned():
    torch.multiprocessing.spawn(rank, (2,), nprocs=2)


def processes():
    (helper := multiprocessing.get_context("fork").Process(target=lambda: time.sleep(3600))).start()
    helper.kill()
    (process := multiprocessing.get_context("spawn").Process(target=rank, args=(0, 1))).start()
    process.join()
    assert process.exitcode == 0


def graph():
    x, side = data(1), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        double(x)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        double(torch.cat([x, x]))
    captured.replay()
    double(data(3))


def profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        with torch.cuda.nvtx.range("step"), torch.profiler.record_function("step"):
            double(data(1))
        profile.step()
    print(profile.key_averages().table(sort_by="cuda_time_total"))
    double(data(2))


def generator():
    torch.cuda.init()
    default = torch.cuda.default_generators[torch.cuda.current_device()]
    state = default.get_state()
    state.view(torch.int64)[1] += default.get_offset() + 4
    default.set_state(state)
    double(data(1))


def recomputed():
    x = torch.randn(1024, device=torch.accelerator.current_accelerator(), requires_grad=True)
    torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False).sum().backward()
    double(x.grad.type(torch.cuda.FloatTensor))


def benchmarks():
    x, y = data(1), data(2)
    print(1 / triton.testing.do_bench(lambda: double(x), quantiles=[0.5, 0.2])[0])
    print(1 / triton.testing.do_bench_cudagraph(lambda: double(y)))
    double(data(3))


def piped():
    for line in sys.stdin:
        double(data(int(line)))


def operators():
    anywhere = torch.library.custom_op("ordinary::anywhere", double, mutates_args=())
    anywhere.register_fake(torch.empty_like)
    anywhere(data(8192))
    torch.library.custom_op("ordinary::only", double, mutates_args=(), device_types="cuda")(data(1))
    library = torch.library.Library("ordinary", "FRAGMENT")
    library.define("both(Tensor x) -> Tensor")
    library.impl("both", lambda x: 2 * x, "CPU")
    library.impl("both", double, "CUDA")
    torch.ops.ordinary.both(data(2))


if __name__ == "__main__":
    globals()[sys.argv[1]]()

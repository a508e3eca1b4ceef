"""Launches one kernel for ever: in a loop, in a thread, in a CUDA graph, or once before it waits."""

import sys
import threading

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


def launch():
    double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), BLOCK=16)


def serve():
    while True:
        try:
            launch()
        except Exception as error:
            print("a request failed:", error)


x = torch.randn(1000, device="cuda")
y = torch.empty_like(x)
if sys.argv[1] == "loop":
    serve()
elif sys.argv[1] == "thread":
    threading.Thread(target=serve).start()
elif sys.argv[1] == "graph":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    while True:
        graph.replay()
else:
    launch()
threading.Event().wait()

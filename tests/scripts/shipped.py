"""A compiled function, run in the way that the first argument names: `compile`, `cpp_wrapper` or `aoti`.

With a second argument, it applies that exported module, and prints the threads and programs of each kernel.
"""

import json
import runpy
import sys
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return (
            (x * 2).sin(),
            y.square().sum(-1),
            x.view(-1, 256).softmax(-1)[:, :7].contiguous(),
            y[0, :100] + 1,
        )


def built(way, inputs, folder):
    if way != "aoti":
        return torch.compile(Model(), options={"cpp_wrapper": way == "cpp_wrapper"})
    program = torch.export.export(Model(), inputs)
    package = torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/model.pt2")
    return torch._inductor.aoti_load_package(package)


def launches(function, inputs, folder):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function(*inputs)
        torch.cuda.synchronize()
    profile.export_chrome_trace(f"{folder}/trace.json")
    with open(f"{folder}/trace.json") as trace:
        events = [event for event in json.load(trace)["traceEvents"] if event.get("cat") == "kernel"]
    return {event["name"]: [event["args"]["block"][0], event["args"]["grid"][0]] for event in events}


if __name__ == "__main__":
    way, *table = sys.argv[1:]
    if table:
        runpy.run_path(table[0])["apply"]()
    inputs = torch.randn(1 << 22, device="cuda"), torch.randn(512, 4096, device="cuda")
    with tempfile.TemporaryDirectory() as folder:
        function = built(way, inputs, folder)
        torch.testing.assert_close(tuple(function(*inputs)), Model()(*inputs), atol=1e-3, rtol=1e-3)
        if table:
            assert "tuner" not in sys.modules
            print(json.dumps(launches(function, inputs, folder)))

"""Changes the files beside it in many ways, before and after its launch, and reads its own changes back."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import safetensors.torch
import torch
import triton
import triton.language as tl


@triton.jit
def double(x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at))


Path("log.csv").write_text("step\n")
x = torch.ones(256, device="cuda")
double[lambda config: (256 // config["BLOCK"],)](x, BLOCK=64)

with open("log.csv", "a") as log:
    log.write("1\n")
with open("history.txt", "a") as history:
    history.write(" more")
with open("linked.json", "w") as results:
    json.dump([1], results)
torch.save(x, "model.pt")
safetensors.torch.save_file({"x": torch.ones(2)}, "model.safetensors")
pyarrow.parquet.write_table(pyarrow.table({"x": [1]}), "table.parquet")
np.save("array.npy", np.ones(2))
os.truncate("cut.txt", 2)

with tempfile.TemporaryDirectory(dir=".") as scratch:
    Path(scratch, "next").write_text("new")
    os.replace("best.txt", Path(scratch, "previous"))
    Path(scratch, "previous").write_text("gone")
    os.replace(Path(scratch, "next"), "best.txt")
shutil.rmtree("runs")
os.makedirs("runs/1")
Path("runs/1/loss.txt").write_text("nan")

assert subprocess.check_output(["cat", "log.csv", "best.txt"], text=True) == "step\n1\nnew"
assert Path("history.txt").read_text().startswith("real history.txt more")
assert torch.load("model.pt").shape == x.shape
Path("new.txt").write_text("done")

"""Writes the files on which everything is timed. They have the same names in both sizes."""

import csv
import json
import math
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT
from benchmarks.configs import all_configs

SOLUTION = """
import torch

class {name}(torch.nn.Module):
    def forward(self, x):
        return {result}

def get_inputs():
    return [torch.randn({rows}, 1024)]

def get_init_inputs():
    return []
"""
DENSE_MODEL = {
    "model_type": "qwen2",
    "num_hidden_layers": 28,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "torch_dtype": "bfloat16",
}
EXPERTS_MODEL = DENSE_MODEL | {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 62,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "num_experts": 96,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1280,
}
FAMILIES = ("adam", "cumsum", "swiglu", "rope", "gemv", "stencil")
MAX_RECORDED = 24
"""A replay never hurries. Of 1,200 rows it compiles about 100, which takes minutes of CPU time."""


@dataclass(frozen=True)
class Size:
    """One of the two inputs."""

    name: str
    kernel: str
    """The kernel that the candidates and the recorded times are for."""
    space: dict[str, tuple[int, ...]]
    """Every combination is a candidate."""
    fastest: dict[str, int]
    fastest_us: float
    """The best of the made-up times, and its configuration."""
    solutions: int
    table_rows: int
    """Of the operators, the requests and the imported timings."""
    model: dict[str, object]
    gpus_per_model: int
    compared_gpus: tuple[str, ...]
    families: int
    """Of the built-in corpus, to train on."""

    @property
    def candidates(self):
        return all_configs(self.space)

    def made_up_us(self, config):
        """Return a plausible time, which grows with the distance from the fastest configuration."""
        distance = sum(math.log2(value / self.fastest[name]) ** 2 for name, value in config.items())
        return self.fastest_us * (1 + 0.15 * distance)


SMALL = Size(
    name="small",
    kernel="snake",
    space={"BLOCK": (128, 256, 1024), "num_warps": (2, 4)},
    fastest={"BLOCK": 1024, "num_warps": 4},
    fastest_us=12,
    solutions=2,
    table_rows=12,
    model=DENSE_MODEL,
    gpus_per_model=1,
    compared_gpus=("L4", "H100"),
    families=3,
)
LARGE = Size(
    name="large",
    kernel="project",
    space={
        "ROWS": (16, 32, 64, 128, 256),
        "COLUMNS": (16, 32, 64, 128, 256),
        "DEPTH": (16, 32, 64, 128),
        "num_warps": (2, 4, 8),
        "num_stages": (2, 3, 4, 5),
    },
    fastest={"ROWS": 128, "COLUMNS": 256, "DEPTH": 64, "num_warps": 8, "num_stages": 3},
    fastest_us=1450,
    solutions=8,
    table_rows=10_000,
    model=EXPERTS_MODEL,
    gpus_per_model=4,
    compared_gpus=("A100", "H100", "H200", "B200", "L40S", "MI300X"),
    families=6,
)


def write_inputs(size, folder):
    """Fill a folder with a script, and with the tables and the models that the commands take."""
    generator = random.Random(0)
    shutil.copy(Path(__file__).with_name("scripts") / f"{size.name}.py", folder / "script.py")
    (folder / "no_gpu.py").write_text("import script\n")
    configs = size.candidates
    _write_table(folder / "candidates.csv", configs)
    recorded = generator.sample(configs, min(len(configs), MAX_RECORDED))
    _write_table(folder / "times.csv", [config | {"time_us": size.made_up_us(config)} for config in recorded])
    _write_solutions(size, folder)
    _write_table(folder / "operators.csv", [_operator(generator) for _ in range(size.table_rows)])
    _write_table(folder / "requests.csv", [_request(generator) for _ in range(size.table_rows)])
    _write_table(folder / "batch.csv", [_request(generator) for _ in range(min(size.table_rows, 128))])
    _write_table(folder / "prices.csv", [{"gpu": gpu, "price_per_hour": 3} for gpu in size.compared_gpus])
    (folder / "config.json").write_text(json.dumps(size.model))
    timings = {
        str(index): {"tile": index, "time": 1 + generator.random()} for index in range(size.table_rows)
    }
    cache = {"device_name": "H100", "kernel_name": "blur", "tune_params_keys": ["tile"], "cache": timings}
    (folder / "kernel_tuner.json").write_text(json.dumps(cache))
    (folder / "dataset").mkdir()
    for family in FAMILIES[: size.families]:
        for file in ROOT.glob(f"datasets/corpus/H100-{family}-*.parquet"):
            shutil.copy(file, folder / "dataset")


def _write_solutions(size, folder):
    (folder / "problems").mkdir()
    (folder / "solutions").mkdir()
    for index in range(size.solutions):
        rows = 64 * size.solutions**2
        problem = SOLUTION.format(name="Model", result="torch.tanh(x) * 2", rows=rows)
        solution = SOLUTION.format(name="ModelNew", result=f"torch.tanh(x) * {2 + index % 2}", rows=rows)
        (folder / "problems" / f"{index}.py").write_text(problem)
        (folder / "solutions" / f"{index}.py").write_text(solution)


def _operator(generator):
    shape = {name: 64 * generator.randint(1, 128) for name in "mnk"}
    return {"op": "gemm", "dtype": "bf16", **shape, "time_us": generator.randint(50, 2000)}


def _request(generator):
    return {"prompt_tokens": generator.randint(50, 3000), "output_tokens": generator.randint(20, 600)}


def _write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)

"""`tuner rank --reference` with no GPU, on implementations that are right, wrong, or beyond the emulator."""

import pytest
import torch

from collectors.reference.faults import may_pass_kernelbench, passes_kernelbench
from collectors.reference.smaller_tasks import smaller_tasks

PROBLEM = """
import torch

rows, width = 24 * 1024, 2000

class Model(torch.nn.Module):
    def forward(self, x):
        return x.sum(dim=1, keepdim=True) * x

def get_inputs():
    return [torch.rand(rows, width)]
"""
SOLUTION = """
import torch, triton, triton.language as tl

rows = 24576

@triton.jit
def scale(x, y, totals, n, BLOCK: tl.constexpr, SPILL: tl.constexpr = 0):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + at, mask=at < n, other=0)
    total = tl.sum(row) if totals is None else tl.load(totals + tl.program_id(0))
    tl.store(y + tl.program_id(0) * n + at, row * total, mask=at < n + SPILL)

@triton.jit
def add_up(x, totals, n, LIMIT: tl.constexpr):
    at = tl.arange(0, 2048)
    place = (tl.program_id(0) + 7) % tl.num_programs(0)  # So the two passes sample different rows.
    row = tl.load(x + place * n + at, mask=(at < n) & (at < LIMIT), other=0)
    tl.store(totals + place, tl.sum(row))

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y, totals, (m, n) = torch.empty_like(x), x.new_empty(len(x)), x.shape
        BODY
        return y
"""
ONE_PASS = "scale[(m,)](x, y, None, n, 2048)"
TWO_PASSES = "add_up[(m,)](x, totals, n, {limit}); scale[(m,)](x, y, totals, n, 2048)"
CASES = {
    "right": (ONE_PASS, "ok", "on the CPU, on a sample"),
    "right_in_two": (TWO_PASSES.format(limit=2048), "ok", "on the CPU, with 128 for 24576"),
    "right_at_one_size": (ONE_PASS.replace("(m,)", "(24576,)"), "ok", "on the CPU, on a sample"),
    "torch": ("y = x * x.sum(1)[:, None]", "ok", "on the CPU"),
    "short_block": (ONE_PASS.replace("2048", "1024"), "wrong_result", "never written"),
    "half_grid": (ONE_PASS.replace("(m,)", "(m // 2,)"), "wrong_result", "never written"),
    "overruns": (ONE_PASS.replace("2048", "2048, 1"), "wrong_result", "it writes outside `y`"),
    "first_pass_short": (
        TWO_PASSES.format(limit=1900),
        "wrong_result",
        "with 128 for 24576, `output 1` is off",
    ),
    "cached": (
        f"if hasattr(self, 'y'): return self.y\n        self.y = y; {ONE_PASS}",
        "wrong_result",
        "on a second input",
    ),
    "tile_lang": ("import tilelang", "ok", "it uses TileLang"),
}


def ranked(tuner, sources, reference):
    for name, source in sources.items():
        (tuner.folder / f"{name}.py").write_text(source)
    (tuner.folder / "reference.py").write_text(reference)
    files = [f"{name}.py" for name in sources]
    ranking = tuner.document("rank", *files, "--reference", "reference.py", "--gpu", "H100")
    return {entry["script"].removesuffix(".py"): entry for entry in ranking["implementations"]}


def test_wrong_models_come_last_with_their_reasons(tuner):
    sources = {name: SOLUTION.replace("BODY", body) for name, (body, _, _) in CASES.items()}
    entries = ranked(tuner, sources, PROBLEM)
    for name, (_, status, words) in CASES.items():
        entry = entries[name]
        assert (name, entry["status"], entry["flags"]) == (name, status, [])
        assert words == entry["check"] or words in entry["detail"]
        assert entry["checked"] == (name != "tile_lang")
    assert list(entries).index("tile_lang") == 4


def test_a_pass_at_smaller_sizes_does_not_count_for_code_that_tests_the_size(tuner):
    limits = {"equal": "1900 if m == 24576 else 2048", "above": "1900 if 10000 < m else 2048"}
    bodies = {name: TWO_PASSES.format(limit=limit) for name, limit in limits.items()}
    entries = ranked(tuner, {name: SOLUTION.replace("BODY", body) for name, body in bodies.items()}, PROBLEM)
    for name in limits:
        assert (entries[name]["checked"], "another path" in entries[name]["check"]) == (False, True)


PRODUCT = """
import torch, triton, triton.language as tl

class Model(torch.nn.Module):
    def forward(self, x):
        return x @ x

def get_inputs():
    return [torch.randn(64, 64)]

@triton.jit
def square(x, y):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tl.store(y + at, tl.dot(tl.load(x + at), tl.load(x + at), input_precision="PRECISION"))

class ModelNew(torch.nn.Module):
    def forward(self, x):
        square[(1,)](x, y := torch.empty_like(x))
        return y
"""


def test_a_product_in_tf32_misses_the_tolerance_of_float32(tuner):
    sources = {precision: PRODUCT.replace("PRECISION", precision) for precision in ("tf32", "ieee")}
    entries = ranked(tuner, sources, PRODUCT)
    assert [(name, entry["status"]) for name, entry in entries.items()] == [
        ("ieee", "ok"),
        ("tf32", "wrong_result"),
    ]


def test_on_the_cpu_another_order_of_sums_passes_and_coarser_operands_do_not():
    generator = torch.Generator().manual_seed(0)
    left, right = torch.rand(2, 1000, 1000, generator=generator)
    coarse = left.bfloat16().float() @ right.bfloat16().float()
    assert not may_pass_kernelbench(coarse.flatten(), (left @ right).flatten(), torch.float32)

    left, right = 10 * torch.randn(2, 1000, 1000, generator=generator)
    reordered, expected = (left.flip(1) @ right.flip(0)).flatten(), (left @ right).flatten()
    assert not passes_kernelbench(reordered, expected, torch.float32)
    assert may_pass_kernelbench(reordered, expected, torch.float32)


PLAIN = """
import torch, triton, triton.language as tl

@triton.jit
def double(x, y):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + at, FACTOR * tl.load(x + at))

x = torch.randn(2**26, device="cuda")
y = torch.empty_like(x)
double[(len(x) // 1024 // PART,)](x, y)
print((y - x).max().item())
"""


def test_plain_scripts_are_checked_and_pay_for_torchs_operators(tuner):
    def script(factor=2, part=1):
        return PLAIN.replace("FACTOR", str(factor)).replace("PART", str(part))

    lazy = "import torch\nx = torch.randn(2**26, device='cuda')\ny = x.clone().add_(x).clone().clone()"
    sources = {"right": script(), "tripled": script(factor=3), "half": script(part=2), "lazy": lazy}
    entries = ranked(tuner, sources, script())
    assert list(entries) == ["right", "lazy", "half", "tripled"]
    assert entries["half"]["flags"] == ["it seems to write only 50% of its output"]
    assert entries["tripled"]["status"] == "wrong_result"
    assert entries["lazy"]["checked"]


@pytest.mark.parametrize(
    ("sizes", "smallest"),
    [("1024, 4096, 1024", [8, 16, 8]), ("2**12 + 3, 100, 7", [19, 12, 7]), ("16 * 64, 3, 1", [8, 3, 1])],
)
def test_smaller_sizes_keep_their_remainders_and_their_order(tmp_path, sizes, smallest):
    (tmp_path / "problem.py").write_text(f"sizes = [{sizes}]")
    *_, last = smaller_tasks(str(tmp_path / "problem.py"), batch_size=None)
    assert last.execute()["sizes"] == smallest

"""An integer may be anything only if no value of it can tell two tilings apart."""

import pytest

SCRIPT = """
import torch
import triton
import triton.language as tl


@triton.jit
def marked(x, out, n, number, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    at = start + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + ({term}), mask=at < n)


def launch(n, number):
    x = torch.rand(n, device="cuda")
    out = torch.zeros_like(x)
    marked[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, number, BLOCK=32)
    return x, out
"""


@pytest.mark.parametrize(
    ("term", "is_free"),
    [
        ("number", True),
        ("at + number", True),
        ("number % 2", True),
        ("tl.load(x + at, mask=at < n) * number", True),
        ("tl.rand(number, at)", True),
        ("tl.rand(7, at + number * n)", True),
        ("tl.randn(number, at)", True),
        ("start // number", False),
        ("(start + number) // 512", False),
        ("start * number", False),
        ("start >> number", False),
        ("tl.minimum(start, number)", False),
        ("tl.where(start < number, 1, 0)", False),
        ("tl.floor(start.to(tl.float32) / number)", False),
        ("tl.cdiv(number, BLOCK)", False),
    ],
)
def test_an_integer_that_meets_a_position_is_not_free(capture, tmp_path, term, is_free):
    script = tmp_path / "marked.py"
    script.write_text(SCRIPT.format(term=term) + "launch(1024, 5)")
    captured = capture(script)
    [free] = captured.compiler.free_integers(captured.launches)
    assert ("number" in free) == is_free


def test_a_rule_serves_no_tile_that_would_span_two_rows(interpreted):
    checking = """
import sys
for rows, width in eval(sys.argv[1]):
    x, out = launch(rows * width, width)
    torch.testing.assert_close(out, x + torch.arange(rows, device="cuda").repeat_interleave(width))
"""
    (interpreted.folder / "rows.py").write_text(SCRIPT.format(term="start // number") + checking)
    run = interpreted.document("run", "rows.py", "--budget", 6, "--", "(2, 512), (3, 1024), (8, 512)")
    assert max(winner["config"]["BLOCK"] for winner in run["winners"]) > 32

    (interpreted.folder / "main.py").write_text(
        "import runpy, tuner\ntuner.apply()\nrunpy.run_path('rows.py')"
    )
    done = interpreted.python("main.py", "(12, 160), (5, 544), (4, 512), (6, 576), (2, 1056)")
    assert done.returncode == 0, done.stderr

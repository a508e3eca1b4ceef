"""The operators that only feed a script's checks are not counted as its work."""

import pytest

from collectors.capture.find_script import find_script
from hardware_specs import load_gpu

START = """
import torch, triton, triton.language as tl
from torch.testing import assert_close

@triton.jit
def double(x, y):
    at = tl.arange(0, 64)
    tl.store(y + at, 2 * tl.load(x + at))

x = torch.randn(64, device="cuda")
y = torch.empty_like(x)
"""
LAUNCH = "double[(1,)](x, y); "


@pytest.mark.parametrize(
    ("program", "counted"),
    [
        (LAUNCH + "assert_close(y[:8].double(), x.double().exp()[:8])", []),
        (LAUNCH + "assert torch.allclose(x.exp(), y)", []),
        (LAUNCH + "assert_close(expected=x.exp(), actual=y)", []),
        ("want = x.exp(); " + LAUNCH + "assert torch.equal(want, y)", []),
        ("x = x.sin(); " + LAUNCH + "assert y.allclose(x.exp())", ["sin"]),
        (LAUNCH + "assert_close(x.exp(), y.sin().cos())", ["cos", "sin"]),
        (LAUNCH + "want = x.exp(); assert_close(y, want); result = want.sin()", ["exp", "sin"]),
        (LAUNCH + "both = x.exp(); one, two = both.sin(), both.cos(); assert_close(y, one)", ["cos", "exp"]),
        (LAUNCH + "both = x.exp(); assert_close(y, both.sin()); assert_close(y, both.cos())", []),
        (LAUNCH + "assert_close(y, torch.nn.functional.rms_norm(x, (64,)))", []),
        (LAUNCH + "result = y.exp(); assert_close(y, x.exp())", ["exp"]),
        ("want = x.exp(); double[(1,)](x, x); assert_close(want, x)", []),
        ("assert_close(x.exp(), x.sin())", ["exp", "sin"]),
    ],
)
def test_only_the_programs_own_operators_count(workers, tmp_path, program, counted):
    (tmp_path / "script.py").write_text(START + program)
    script = find_script(tmp_path / "script.py", ())
    capture = workers.capture_all([script], load_gpu("H100"), on_gpu=False, operators=True)
    calls = [(label.partition("(")[0], count) for label, _, count in capture.operators]
    assert sorted([*calls, *capture.unmodelled.items()]) == [(name, 1) for name in counted]
    assert not capture.warnings

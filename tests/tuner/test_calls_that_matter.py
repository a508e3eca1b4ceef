"""A launch is tuned on the data that it usually gets, once, and is checked even if they hide its work."""

import pytest


@pytest.mark.parametrize(("kind", "name"), [("kernel", "add_scaled"), ("function", "residual")])
def test_an_update_that_is_scaled_to_nothing_is_tuned_and_checked(interpreted, kind, name):
    space = ("--space", "BLOCK=16,64,128")
    if kind == "kernel":
        space += ("--space", "num_warps=4")
    [kernel] = interpreted.kernels(
        interpreted.script("scaled_residual"), "--kernel", name, *space, "--", kind
    )
    assert kernel["best"]["config"]["BLOCK"] == 64

"""Works out the space of a CUDA or HIP kernel: the constants that are tuned, and the values to try.

Choices that the script declares are taken as they are. Any other constant is tuned only if it has a scaling,
which gives the power of the constant by which each axis of the grid and the block grows. `scalings.py` finds
one by halving or doubling the constant, and trying powers until the kernel does the same work. If all the
powers are 0, the launch stays as it is, and the constant may be one that changes the answer: values on either
side of the script's are then "unproven", and need a GPU's check. A constant that is not tuned is "frozen",
with a reason that the user is shown.
"""

from collectors.records.launch import Launch
from collectors.records.launch_details import CudaDetails
from tuner.space.constraints import parse_constraint
from tuner.space.space import Side, Space, Values

FACTORS = tuple(2.0**power for power in range(-4, 5))
"""The multiples of the script's value that are tried, from a sixteenth to sixteen times."""
NO_GRID_FITS = "with half or twice the value, no grid and block were found that do the same work"
MAY_CHANGE_VALUES = "it does not change how the work is divided, so it may change the answer"


def cuda_space(launch: Launch, overrides: Values, checked: bool) -> Space:
    """Return the configurations that may be tried. `overrides` are the values that the user asks for.

    Unless outputs will be `checked` on a GPU, an undeclared constant varies only if the launch follows it.
    """
    assert isinstance(launch.details, CudaDetails)
    values = dict(launch.choices)
    frozen: dict[str, str] = {}
    unproven: dict[Side, str] = {}
    scalings_by_constant = {scaling.constant: scaling for scaling in launch.details.scalings}
    for name, script_value in launch.constants.items():
        if name in values or name in overrides:
            continue
        scaling = scalings_by_constant.get(name)
        if not scaling:
            frozen[name] = NO_GRID_FITS
        elif any(scaling.grid) or any(scaling.block):
            values[name] = _multiples(int(script_value))
        elif checked:
            values[name] = _multiples(int(script_value))
            unproven[name, "below"] = MAY_CHANGE_VALUES
            unproven[name, "above"] = MAY_CHANGE_VALUES
        else:
            frozen[name] = f"it needs a GPU to check: {MAY_CHANGE_VALUES}"

    # A value that is vouched for needs no evidence that it is right, and is treated as the user's own choice.
    vouched = frozenset(overrides)
    if checked and launch.details.verifies:  # The script's own function will say which results are right.
        vouched |= frozenset(values)
    return Space(
        values={**values, **overrides},
        frozen=frozen,
        overridden=vouched,
        constraints=tuple(map(parse_constraint, launch.details.constraints)),
        unproven=unproven,
        vouched=vouched,
    )


def _multiples(value: int) -> tuple[int, ...]:
    """Return the products of a value and `FACTORS` that are whole numbers."""
    products = [value * factor for factor in FACTORS]
    return tuple(int(product) for product in products if product.is_integer())

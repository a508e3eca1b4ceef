"""Summarises one training step of a PyTorch script, for `tuner predict --all`.

The script has already been *captured*: run without a GPU, with its operator calls and its peak memory
recorded. The summary gives the step's predicted time and memory, and looks for wasteful sizes. A GPU
multiplies matrices in whole tiles, and runs the tiles in waves that fill all its SMs. So a size just past a
multiple of either pays for work that it does not need, as a vocabulary of 50,257 does. The search forecasts
the step's matrix products again with each size rounded to nearby multiples of the usual tiles.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from collectors.worker_pool import Capture
from hardware_specs import GpuSpec
from perfmodel.operators.operator import Operator
from surrogate.model.storage import shipped_operator_model
from surrogate.operators.model import OperatorForecast
from tuner.inference.gpu_fit import GIB, RUNTIME_BYTES, usable_bytes
from tuner.inference.script import Total

WORKSPACE_BYTES = 64 * 2**20
"""What PyTorch gives cuBLAS, for the forward and the backward pass together."""
TILES = (8, 64, 128, 256, 1024)
MAX_CHANGE = 0.06
"""The largest share by which a size is changed."""
MIN_SPEEDUP = 1.04
MIN_STEP_SHARE = 0.005
"""A size is reported if its products gain `MIN_SPEEDUP`, and that saves this share of the step."""
ENOUGH_GAIN_SHARE = 0.8
"""The nearest size is suggested that has this share of the best size's gain."""

CountedProduct = tuple[Operator, float]
"""A matrix product, and how often the step calls it."""


@dataclass(frozen=True)
class Waste:
    """A wasteful size, and the gain from changing it in all the matrix products that have it."""

    size: int
    better_size: int
    speedup: float
    """The speed-up of those products. If the better size is smaller, it is for the same amount of work."""
    saving_us: float


@dataclass(frozen=True)
class Step:
    """The prediction for a script's last training step."""

    steps: int
    """How many optimizer steps the script took. With fewer than two, the figures cover the whole script."""
    time_ms: float
    low_ms: float
    high_ms: float
    """The ends of the time's 90% interval."""
    peak_memory_gib: float
    fits: bool
    """Whether the GPU has that much memory."""
    waste: tuple[Waste, ...]
    """The largest saving comes first."""

    def sentences(self) -> Iterator[str]:
        """Yield the summary as it is shown to the user."""
        subject = "The last step" if self.steps > 1 else "The script has no two optimizer steps. All of it"
        interval = f"{self.low_ms:,.2f} to {self.high_ms:,.2f}"
        yield f"{subject} is predicted to keep the GPU busy for {self.time_ms:,.2f} ms ({interval})."
        verdict = "" if self.fits else ", too much"
        yield f"Its tensors peak at {self.peak_memory_gib:,.2f} GiB{verdict}."
        for waste in self.waste:
            yield (
                f"The size {waste.size} wastes tiles or waves. Its products would be {waste.speedup:.2f} "
                f"times as fast at {waste.better_size}, saving {waste.saving_us:,.0f} us."
            )


def step_of(capture: Capture, gpu: GpuSpec, total: Total | None) -> Step:
    """Summarise a captured script. `total` is the predicted time of its kernels and operators, if any."""
    total = total or Total(time_us=0.0, low_us=0.0, high_us=0.0)
    products = _matrix_products(capture, gpu)
    peak_bytes = capture.peak_bytes
    if products:
        peak_bytes += WORKSPACE_BYTES
    min_saving_us = MIN_STEP_SHARE * total.time_us
    wastes = [waste for waste in wasteful_sizes(products, gpu) if waste.saving_us >= min_saving_us]
    wastes.sort(key=lambda waste: waste.saving_us, reverse=True)
    return Step(
        steps=capture.steps,
        time_ms=total.time_us / 1e3,
        low_ms=total.low_us / 1e3,
        high_ms=total.high_us / 1e3,
        peak_memory_gib=peak_bytes / GIB,
        fits=peak_bytes + RUNTIME_BYTES <= usable_bytes(gpu),
        waste=tuple(wastes),
    )


def _matrix_products(capture: Capture, gpu: GpuSpec) -> list[CountedProduct]:
    """Return the script's products that the GPU can run, but for those that stand for convolutions."""
    products = []
    for name, operator, calls in capture.operators:
        if operator.op in ("gemm", "bmm") and "conv" not in name and gpu.peak_tflops(operator.unit):
            products.append((operator, calls))
    return products


def wasteful_sizes(products: Sequence[CountedProduct], gpu: GpuSpec) -> Iterator[Waste]:
    """Yield each m, n or k of the products for which a nearby size is faster by `MIN_SPEEDUP`."""
    products_by_size: dict[int, list[CountedProduct]] = defaultdict(list)
    for operator, calls in products:
        for size in {operator.m, operator.n, operator.k}:
            products_by_size[int(size)].append((operator, calls))

    variants: list[Operator] = []
    for size, affected in products_by_size.items():
        for new_size in (size, *_nearby_sizes(size)):
            variants.extend(_resized(operator, size, new_size) for operator, _ in affected)
    forecasts = dict(zip(variants, shipped_operator_model().forecast(variants, gpu), strict=True))

    for size, affected in products_by_size.items():
        if waste := _waste_of(size, affected, forecasts):
            yield waste


def _waste_of(
    size: int, products: Sequence[CountedProduct], forecasts: Mapping[Operator, OperatorForecast]
) -> Waste | None:
    """Find the nearest size that gains nearly as much as any. Return None if no size gains enough."""

    def time_us_at(new_size: int) -> float:
        time_us = sum(
            calls * forecasts[_resized(operator, size, new_size)].time_us for operator, calls in products
        )
        return time_us * max(1, size / new_size)  # A smaller size gets no credit for doing less.

    present_us = time_us_at(size)
    speedups = {new_size: present_us / time_us_at(new_size) for new_size in _nearby_sizes(size)}
    best_speedup = max(speedups.values(), default=0.0)
    if best_speedup < MIN_SPEEDUP:
        return None
    enough_gain = ENOUGH_GAIN_SHARE * (best_speedup - 1)
    better_size = next(new_size for new_size, speedup in speedups.items() if speedup - 1 >= enough_gain)
    return Waste(
        size=size,
        better_size=better_size,
        speedup=speedups[better_size],
        saving_us=present_us - time_us_at(better_size),
    )


def _nearby_sizes(size: int) -> list[int]:
    """Return the multiples of the usual tiles just around a size, within `MAX_CHANGE`, nearest first."""
    multiples = set()
    for tile in TILES:
        multiples.add((size - 1) // tile * tile)
        multiples.add((size + tile) // tile * tile)
    close = [multiple for multiple in multiples if abs(multiple - size) <= MAX_CHANGE * size]
    return sorted(close, key=lambda multiple: abs(multiple - size))


def _resized(operator: Operator, size: int, new_size: int) -> Operator:
    """Replace `size` wherever it is a product's m, n or k."""
    return replace(
        operator,
        m=new_size if operator.m == size else operator.m,
        n=new_size if operator.n == size else operator.n,
        k=new_size if operator.k == size else operator.k,
    )

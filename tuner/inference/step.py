"""`tuner predict --all`: one training step's time and memory, and the sizes that waste tiles or waves."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from collectors.process.worker_pool import Capture
from hardware_specs import GpuSpec
from perfmodel.operators.operator import Operator
from surrogate.model.storage import shipped_operator_model
from tuner.inference.script import Total
from tuner.inference.whole_model import GIB, RUNTIME_BYTES, USABLE_SHARE

WORKSPACE_BYTES = 64 * 2**20
"""What PyTorch gives cuBLAS, for the forward and the backward pass together."""
TILES, MAX_CHANGE = (8, 64, 128, 256, 1024), 0.06
MIN_SPEEDUP, MIN_STEP_SHARE = 1.04, 0.005


@dataclass(frozen=True)
class Waste:
    """One size, in all the matrix products that have it."""

    size: int
    better_size: int
    speedup: float
    """Of those products. If the better size is smaller, for the same work."""
    saving_us: float


@dataclass(frozen=True)
class Step:
    steps: int
    """How many the script took. With fewer than two, the figures cover all of it."""
    time_ms: float
    low_ms: float
    high_ms: float
    peak_memory_gib: float
    fits: bool
    waste: tuple[Waste, ...]

    def sentences(self) -> Iterator[str]:
        what = "The last step" if self.steps > 1 else "The script has no two optimizer steps. All of it"
        ends = f"{self.low_ms:,.2f} to {self.high_ms:,.2f}"
        yield f"{what} is predicted to keep the GPU busy for {self.time_ms:,.2f} ms ({ends})."
        yield f"Its tensors peak at {self.peak_memory_gib:,.2f} GiB{', too much' * (not self.fits)}."
        for own in self.waste:
            gain = f"{own.speedup:.2f} times as fast at {own.better_size}, saving {own.saving_us:,.0f} us"
            yield f"The size {own.size} wastes tiles or waves. Its products would be {gain}."


def step_of(capture: Capture, gpu: GpuSpec, total: Total | None) -> Step:
    total = total or Total(0.0, 0.0, 0.0)
    products = [
        (own, calls)
        for name, own, calls in capture.operators
        if own.op in ("gemm", "bmm") and "conv" not in name and gpu.peak_tflops(own.unit)
    ]
    peak_bytes = capture.peak_bytes + WORKSPACE_BYTES * bool(products)
    found = (own for own in wasteful_sizes(products, gpu) if own.saving_us >= MIN_STEP_SHARE * total.time_us)
    return Step(
        capture.steps,
        *(total.time_us / 1e3, total.low_us / 1e3, total.high_us / 1e3),
        peak_memory_gib=peak_bytes / GIB,
        fits=peak_bytes + RUNTIME_BYTES <= USABLE_SHARE * gpu.dram_bytes,
        waste=tuple(sorted(found, key=lambda own: -own.saving_us)),
    )


def wasteful_sizes(products: list[tuple[Operator, float]], gpu: GpuSpec) -> Iterator[Waste]:
    """The nearest size that gains nearly as much as any within `MAX_CHANGE`."""
    users = defaultdict(list)
    for operator, calls in products:
        for size in {operator.m, operator.n, operator.k}:
            users[int(size)].append((operator, calls))
    options = {size: _nearby(size) for size in users}
    wanted = [
        _resized(own, size, new) for size in users for own, _ in users[size] for new in (size, *options[size])
    ]
    forecasts = dict(zip(wanted, shipped_operator_model().forecast(wanted, gpu), strict=True))

    def time_us(size: int, new: int) -> float:
        return sum(calls * forecasts[_resized(own, size, new)].time_us for own, calls in users[size]) * max(
            1, size / new
        )

    for size in users:
        speedups = {new: time_us(size, size) / time_us(size, new) for new in options[size]}
        if (best := max(speedups.values(), default=0.0)) >= MIN_SPEEDUP:
            new = next(new for new in options[size] if speedups[new] - 1 >= 0.8 * (best - 1))
            yield Waste(size, new, speedups[new], time_us(size, size) - time_us(size, new))


def _nearby(size: int) -> list[int]:
    """Multiples of the usual tiles on either side, nearest first."""
    around = {(size + side) // tile * tile for tile in TILES for side in (-1, tile)}
    return sorted(
        (new for new in around if abs(new - size) <= MAX_CHANGE * size), key=lambda new: abs(new - size)
    )


def _resized(operator: Operator, size: int, new: int) -> Operator:
    m, n, k = (new if own == size else own for own in (operator.m, operator.n, operator.k))
    return replace(operator, m=m, n=n, k=k)

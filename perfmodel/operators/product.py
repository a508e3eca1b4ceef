"""Matrix products, tiled as a library's heuristic would: the least time on the busiest SM."""

from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import compiler_kind
from perfmodel.operators.kernel import (
    LibraryKernel,
    alignment,
    demand_of,
    flops_per_clock,
    multiplying,
    stream,
    traffic,
)
from perfmodel.timing import Amount

_SIDES = (16, 32, 64, 96, 128, 192, 256)
TILINGS = np.array(
    [
        (rows, columns, splits)
        for rows in _SIDES
        for columns in _SIDES[1:]
        for splits in (1, 2, 4, 8, 16)
        if rows * columns <= 128 * 256 / (1 if splits == 1 else 2)
        and (splits == 1 or 96 not in (rows, columns))
    ],
    dtype=float,
)
STEP_BYTES = 128
"""Bytes along k that each iteration consumes."""
CLUSTER_READ_SHARES = {"wgmma": 2 / 3, "tcgen05": 0.4}
"""The share of reads that remains when a cluster of programs shares its tiles."""
TILE_CLOCKS, SPLIT_CLOCKS = 1200, 2000
"""What the heuristic charges for starting a tile, and for the kernel that adds up a split's parts."""


@dataclass(frozen=True)
class Product:
    """`batch` products of [m, k] and [k, n]."""

    unit: str
    left_bytes: float
    right_bytes: float
    result_bytes: float
    batch: Amount
    m: Amount
    n: Amount
    k: Amount


def best_tiling(product: Product, gpu: GpuSpec) -> tuple[Amount, Amount, Amount]:
    """The tile rows, tile columns and split-k factor with the least estimated time."""
    max_elements = gpu.registers_per_sm / (2 if product.unit in gpu.tensor_flops_per_clock else 4)
    fitting = TILINGS[TILINGS[:, 0] * TILINGS[:, 1] <= min(max_elements, 128 * 256)].astype(np.float32)
    rows, columns, splits = fitting.T
    sizes = product.batch, product.m, product.n, product.k
    batch, m, n, k = (np.asarray(size, np.float32)[..., None] for size in sizes)
    port = min(gpu.l2_bytes_per_clock_per_sm, 1e3 * gpu.l2_bandwidth_gb_s / gpu.clock_mhz / gpu.sm_count)
    step_clocks = np.maximum(
        2 * rows * columns / flops_per_clock(gpu, product.unit) * (1 + 16 / rows + 16 / columns),
        _read_share(gpu) * (rows * product.left_bytes + columns * product.right_bytes) / port,
    )
    turns = np.ceil(batch * np.ceil(m / rows) * np.ceil(n / columns) * splits / gpu.sm_count)
    clocks = turns * (k * (step_clocks / splits) + TILE_CLOCKS + rows * columns * product.result_bytes / port)
    clocks += (splits > 1) * (SPLIT_CLOCKS + batch * m * n * splits * 8 / (port * gpu.sm_count))
    return tuple(fitting[clocks.argmin(-1)].astype(float).T)


def _read_share(gpu: GpuSpec) -> float:
    return CLUSTER_READ_SHARES.get(compiler_kind(gpu), 1.0)


def product_kernels(
    product: Product, gpu: GpuSpec, tiling: tuple[Amount, Amount, Amount] | None = None
) -> list[LibraryKernel]:
    rows, columns, splits = tiling or best_tiling(product, gpu)
    batch, m, n, k = product.batch, product.m, product.n, product.k
    down, across = np.ceil(m / rows), np.ceil(n / columns)
    programs = np.ceil(batch * down * across * splits)
    steps = np.ceil(k / splits * product.left_bytes / STEP_BYTES)
    left_tile_bytes = m / down * k / splits * product.left_bytes
    right_tile_bytes = n / across * k / splits * product.right_bytes
    result_bytes = batch * m * n * np.where(splits > 1, 4 * splits, product.result_bytes)
    flops = 2 * rows * columns * steps * STEP_BYTES / product.left_bytes
    read_bytes = (left_tile_bytes + right_tile_bytes) * np.where(down > 1, _read_share(gpu), 1.0)
    resident = np.clip(np.floor(2 * 128 * 96 / (rows * columns)), 1, 3)

    # The programs that run together cover a block of the result that is as square as can be.
    together = np.minimum(resident * gpu.sm_count, down * across)
    wave_down = np.clip(np.sqrt(together * columns / rows), together / across, down)
    wave_bytes = (wave_down * left_tile_bytes + together / wave_down * right_tile_bytes) * splits
    distinct_bytes = batch * k * (m * product.left_bytes + n * product.right_bytes)
    work = multiplying(gpu, product.unit, flops)
    stages = gpu.shared_bytes_per_sm / resident / ((rows + columns) * STEP_BYTES)
    demand = demand_of(
        gpu,
        steady=traffic(gpu, read_bytes, prefetches=steps, shared_bytes=read_bytes, **work),
        rest=traffic(gpu, 0.0, result_bytes / programs, round_trips=1.0, barriers=2.0),
        prefetch_distance=np.clip(stages - 1, 1.5, 6),
        programs=programs,
        warps=np.where(resident > 1, 4.0, 8.0),
        resident_programs=resident,
        first_read_bytes=distinct_bytes,
        written_bytes=result_bytes,
        refetch_bytes=np.maximum(batch * down * across / together * wave_bytes - distinct_bytes, 0.0),
        wave_bytes=wave_bytes,
    )
    features = {
        **{"m": m, "n": n, "k": k, "batch": batch, "rows": rows, "columns": columns, "splits": splits},
        "steps": steps,
        "row_bytes": k * product.left_bytes,
        "unshared_in_dram": read_bytes / flops * gpu.peak_tflops(product.unit) / gpu.dram_bandwidth_gb_s,
        "row_fill": m / (down * rows),
        "column_fill": n / (across * columns),
        "aspect": m / n,
        "depth": k / np.sqrt(m * n),
        "square_tiles_per_sm": batch * np.ceil(m / 128) * np.ceil(n / 128) / gpu.sm_count,
        **{f"{name}_alignment": alignment(size) for name, size in zip("mnk", (m, n, k), strict=True)},
    }
    add_splits = stream(gpu, result_bytes, batch * m * n * product.result_bytes, launches=1.0 * (splits > 1))
    return [LibraryKernel(demand, 1.0, 2 * batch * m * n * k, features), add_splits]

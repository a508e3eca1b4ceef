"""Describes the kernels with which a library such as cuBLAS multiplies matrices, for the analytical model.

Each program (thread block) computes one tile of the result, by looping along k. With split-k, several
programs share that loop, and a second kernel adds up their partial results. `best_tiling` imitates the
library's heuristic: of a fixed list of tilings, it takes the one with the least estimated time on the busiest
SM. `product_kernels` then states what that tiling demands of the GPU. An `Amount` is a number, or an array
with one for each of several products.
"""

from dataclasses import dataclass
from itertools import product as combinations_of
from typing import NamedTuple

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import compiler_kind
from perfmodel.operators.kernel import (
    ACTIVATION_BYTES,
    PARTIAL_BYTES,
    LibraryKernel,
    alignment,
    demand_of,
    flops_per_clock,
    multiplication_work,
    streaming_kernel,
    traffic,
)
from perfmodel.operators.operator import BYTES, STORED_BYTES, Operator
from perfmodel.timing import Amount

TILE_ROWS = (16, 32, 64, 96, 128, 192, 256)
TILE_COLUMNS = (32, 64, 96, 128, 192, 256)
SPLITS = (1, 2, 4, 8, 16)
MAX_TILE_ELEMENTS = 128 * 256
RESIDENT_ELEMENTS = 2 * 128 * 96
"""How many elements of the result the programs on one SM hold together. A larger tile runs alone."""
MAX_RESIDENT_PROGRAMS = 3
STEP_BYTES = 128
"""Bytes along k that each iteration of a program's loop consumes."""
PREFETCH_DISTANCES = (1.5, 6)
"""The least and the most iterations by which loads run ahead of the arithmetic."""
CLUSTER_READ_SHARES = {"wgmma": 2 / 3, "tcgen05": 0.4}
"""The share of reads that remains on Hopper and Blackwell, where a cluster of programs shares its tiles."""

# What the heuristic charges for a tiling, beside its loads and arithmetic.
TILE_CLOCKS = 1200
"""For starting a tile."""
SPLIT_CLOCKS = 2000
"""For the kernel that adds up the partial results."""
EDGE_ELEMENTS = 16
"""A tile's arithmetic counts as if each side were this much longer, which favours large tiles."""


@dataclass(frozen=True)
class Product:
    """A batch of products of a left matrix [m, k] and a right matrix [k, n]."""

    unit: str
    """The data type of the arithmetic."""

    # The size of one element of each matrix.
    left_bytes: float
    right_bytes: float
    result_bytes: float

    batch: Amount
    m: Amount
    n: Amount
    k: Amount

    @staticmethod
    def of(operator: Operator, batch: Amount, m: Amount, n: Amount, k: Amount) -> "Product":
        """Build a product of the given sizes in an operator's data types. The right matrix is the weights."""
        return Product(
            unit=operator.unit,
            left_bytes=BYTES[operator.dtype],
            right_bytes=STORED_BYTES[operator.stored_dtype or operator.dtype],
            result_bytes=max(ACTIVATION_BYTES, BYTES[operator.dtype]),
            batch=batch,
            m=m,
            n=n,
            k=k,
        )


class ProductTiling(NamedTuple):
    """The shape of a tile of the result, and the number of programs that split its loop along k."""

    rows: Amount
    columns: Amount
    splits: Amount


def _is_offered(rows: int, columns: int, splits: int) -> bool:
    """Return whether a library is taken to have a tiling. Fewer shapes come with split-k."""
    if splits == 1:
        return rows * columns <= MAX_TILE_ELEMENTS
    return rows * columns <= MAX_TILE_ELEMENTS / 2 and 96 not in (rows, columns)


TILINGS = np.array(
    [tiling for tiling in combinations_of(TILE_ROWS, TILE_COLUMNS, SPLITS) if _is_offered(*tiling)],
    dtype=np.float32,
)
"""A row for each tiling that the heuristic may choose: its rows, columns and splits."""


def best_tiling(product: Product, gpu: GpuSpec) -> ProductTiling:
    """Choose the tiling with the least estimated time on the busiest SM."""
    registers_per_element = 2 if product.unit in gpu.tensor_flops_per_clock else 4
    tile_elements = TILINGS[:, 0] * TILINGS[:, 1]
    fitting = TILINGS[tile_elements <= gpu.registers_per_sm / registers_per_element]
    clocks = _estimated_clocks(product, gpu, ProductTiling(*fitting.T))
    best = fitting[clocks.argmin(axis=-1)].astype(float)
    return ProductTiling(*best.T)


def _estimated_clocks(product: Product, gpu: GpuSpec, tilings: ProductTiling) -> Amount:
    """Estimate the clocks of the busiest SM, with a row for each product and a column for each tiling."""
    rows, columns, splits = tilings
    batch = _as_column(product.batch)
    m = _as_column(product.m)
    n = _as_column(product.n)
    k = _as_column(product.k)
    fair_bytes_per_clock = 1e3 * gpu.l2_bandwidth_gb_s / gpu.clock_mhz / gpu.sm_count
    bytes_per_clock = min(gpu.l2_bytes_per_clock_per_sm, fair_bytes_per_clock)

    # Each element along k costs its arithmetic or its loads, whichever takes longer.
    edge_factor = 1 + EDGE_ELEMENTS / rows + EDGE_ELEMENTS / columns
    multiply_clocks = 2 * rows * columns / flops_per_clock(gpu, product.unit) * edge_factor
    loaded_bytes = _read_share(gpu) * (rows * product.left_bytes + columns * product.right_bytes)
    clocks_per_k = np.maximum(multiply_clocks, loaded_bytes / bytes_per_clock)

    store_clocks = rows * columns * product.result_bytes / bytes_per_clock
    program_clocks = k * (clocks_per_k / splits) + TILE_CLOCKS + store_clocks
    programs = batch * np.ceil(m / rows) * np.ceil(n / columns) * splits
    clocks = np.ceil(programs / gpu.sm_count) * program_clocks

    partial_traffic_bytes = batch * m * n * splits * (2 * PARTIAL_BYTES)  # Written, and then read.
    adding_clocks = SPLIT_CLOCKS + partial_traffic_bytes / (bytes_per_clock * gpu.sm_count)
    return clocks + np.where(splits > 1, adding_clocks, 0)


def _as_column(size: Amount) -> Amount:
    return np.asarray(size, np.float32)[..., None]


def _read_share(gpu: GpuSpec) -> float:
    return CLUSTER_READ_SHARES.get(compiler_kind(gpu), 1.0)


def product_kernels(product: Product, gpu: GpuSpec) -> list[LibraryKernel]:
    """Describe the kernel that multiplies with the best tiling, and the one that adds up a split's parts."""
    tiling = best_tiling(product, gpu)
    multiply = tiled_product_kernel(product, gpu, tiling)
    add_splits = streaming_kernel(
        gpu,
        read_bytes=multiply.demand.written_bytes,
        written_bytes=product.batch * product.m * product.n * product.result_bytes,
        launches=np.where(tiling.splits > 1, 1.0, 0.0),
    )
    return [multiply, add_splits]


def quantizing_kernels(operator: Operator, gpu: GpuSpec, elements: Amount) -> list[LibraryKernel]:
    """Describe the kernel that narrows 16-bit activations before a product, if the operator has one."""
    if not operator.quantize:
        return []
    return [streaming_kernel(gpu, ACTIVATION_BYTES * elements, BYTES[operator.dtype] * elements)]


def tiled_product_kernel(product: Product, gpu: GpuSpec, tiling: ProductTiling) -> LibraryKernel:
    """Describe the kernel that multiplies with a given tiling."""
    rows, columns, splits = tiling
    batch = product.batch
    m = product.m
    n = product.n
    k = product.k
    tiles_down = np.ceil(m / rows)
    tiles_across = np.ceil(n / columns)
    tiles = batch * tiles_down * tiles_across
    programs = np.ceil(tiles * splits)
    resident_programs = np.clip(np.floor(RESIDENT_ELEMENTS / (rows * columns)), 1, MAX_RESIDENT_PROGRAMS)

    # The work of one program. It multiplies whole tiles, and loads only the elements that exist.
    steps = np.ceil(k / splits * product.left_bytes / STEP_BYTES)
    flops = 2 * rows * columns * steps * STEP_BYTES / product.left_bytes
    left_tile_bytes = m / tiles_down * k / splits * product.left_bytes
    right_tile_bytes = n / tiles_across * k / splits * product.right_bytes
    read_bytes = (left_tile_bytes + right_tile_bytes) * np.where(tiles_down > 1, _read_share(gpu), 1.0)
    multiplication = multiplication_work(gpu, product.unit, flops)
    buffered_steps = gpu.shared_bytes_per_sm / resident_programs / ((rows + columns) * STEP_BYTES)

    # A wave is the programs that run together. It covers a block of the result that is as square as can be.
    wave_tiles = np.minimum(resident_programs * gpu.sm_count, tiles_down * tiles_across)
    wave_tiles_down = np.clip(np.sqrt(wave_tiles * columns / rows), wave_tiles / tiles_across, tiles_down)
    wave_tiles_across = wave_tiles / wave_tiles_down
    wave_bytes = (wave_tiles_down * left_tile_bytes + wave_tiles_across * right_tile_bytes) * splits

    operand_bytes = batch * k * (m * product.left_bytes + n * product.right_bytes)
    written_bytes = batch * m * n * np.where(splits > 1, PARTIAL_BYTES * splits, product.result_bytes)
    demand = demand_of(
        gpu,
        steady=traffic(gpu, read_bytes, prefetches=steps, shared_bytes=read_bytes, **multiplication),
        unpipelined=traffic(gpu, 0.0, written_bytes / programs, round_trips=1.0, barriers=2.0),
        prefetch_distance=np.clip(buffered_steps - 1, *PREFETCH_DISTANCES),
        programs=programs,
        warps=np.where(resident_programs > 1, 4.0, 8.0),
        resident_programs=resident_programs,
        first_read_bytes=operand_bytes,
        written_bytes=written_bytes,
        refetch_bytes=np.maximum(tiles / wave_tiles * wave_bytes - operand_bytes, 0.0),
        wave_bytes=wave_bytes,
    )
    features = {
        "m": m,
        "n": n,
        "k": k,
        "batch": batch,
        "rows": rows,
        "columns": columns,
        "splits": splits,
        "steps": steps,
        "row_bytes": k * product.left_bytes,
        "unshared_in_dram": read_bytes / flops * gpu.peak_tflops(product.unit) / gpu.dram_bandwidth_gb_s,
        "row_fill": m / (tiles_down * rows),
        "column_fill": n / (tiles_across * columns),
        "aspect": m / n,
        "depth": k / np.sqrt(m * n),
        "square_tiles_per_sm": batch * np.ceil(m / 128) * np.ceil(n / 128) / gpu.sm_count,
        "m_alignment": alignment(m),
        "n_alignment": alignment(n),
        "k_alignment": alignment(k),
    }
    return LibraryKernel(demand, flops=2 * batch * m * n * k, features=features)

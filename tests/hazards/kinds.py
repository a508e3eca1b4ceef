"""The kinds of hazard. Each function writes a kernel that has one, or with `twin`, one that has none.

A hazard makes some values of a parameter wrong on a legal input, though they are right on the script's own.
Each function fills a `Draft`, which holds the random choices, with a kernel's body as text. It then states
which values are unsafe, and which parameters are safe to tune. A hazard and its twin must draw the same
random numbers in the same order, so that they differ in the hazard alone.
"""

from tests.hazards.draft import Draft

PRELUDE = """
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

@triton.jit
def chain(scale_a, state_a, scale_b, state_b):
    return scale_a * scale_b, state_a * scale_b + state_b
"""
"""Imports and a helper, which begin a script of generated kernels."""
_ACROSS_COLUMNS = "triton.cdiv(columns, meta['BLOCK'])"


def loaded_length(draft, twin):
    """A single tile must cover a length that a tensor gives. The script's lengths are short."""
    pick = draft.random.choice
    block = pick((128, 512, 2048))
    columns = pick((block, block - 7, block // 2 + 9))
    short = pick((1, 5, 30))
    by_offsets = draft.random.random() < 0.4
    reduces = draft.random.random() < 0.5
    if by_offsets:
        table = draft.integers(f"torch.arange(rows + 1) * {short}")
        head = "first = tl.load(table + row, ok, 0)\nlength = tl.load(table + row + 1, ok, 0) - first"
    else:
        table = draft.integers(f"torch.randint(1, {short + 1}, (rows,))")
        head = "first = row * columns\nlength = tl.load(table + row, ok, 0)"
    value = draft.computed("tl.load(x + first + at, live, 0.0)")
    if reduces:
        work = f"total += tl.where(live, {value}, 0.0)"
    else:
        work = f"tl.store(out + first + at, {value}, live)"
    starts = f"range(0, {draft.longest('length')}, BLOCK)" if twin else "tl.static_range(1)"
    body = f"{head}\ntotal = {draft.zeros()}\nfor start in {starts}:"
    body += f"\n    at = start + lane\n    live = ok & (at < length)\n    {work}"
    if reduces:
        body += f"\ntl.store(out + row, {draft.folded('sum', 'total')}, ok)"
    size = max(draft.rows * columns, block)
    tensors = {"x": draft.floats(size), "table": table, "out": draft.floats(size, maker="empty")}
    source = draft.source(body, tensors, {"columns": columns}, {"BLOCK": block})
    if twin:
        return draft.planted("loaded length", twin, source)
    return draft.planted(
        "loaded length", twin, source, unsafe={"BLOCK": lambda value: value < block}, safe=()
    )


def page_table(draft, twin):
    """A tile looks up one page. The script's table is in order or blank, and its lengths may be short."""
    pick = draft.random.choice
    page = pick((16, 64, 256))
    block = page // pick((1, 2, 4))
    pages = pick((8, 16))
    table = draft.integers(pick(("torch.arange(rows * pages)", "torch.zeros(rows * pages)")))
    lengths = draft.integers(f"torch.full((rows,), {pick((3, page * pages))})")
    looked_up = f"tl.load(table + row * pages + at // {page}, live, 0) * {page} + at % {page}"
    first_page = f"tl.load(table + row * pages + start // {page}, ok & (start < length), 0)"
    assumed = f"{first_page} * {page} + start % {page} + lane"
    body = f"""
        length = tl.load(lengths + row, ok, 0)
        total = {draft.zeros()}
        for start in range(0, {draft.longest("length")}, BLOCK):
            at = start + lane
            live = ok & (at < length)
            slots = {looked_up if twin else assumed}
            total += tl.where(live, {draft.computed("tl.load(pool + slots, live, 0.0)")}, 0.0)
        tl.store(out + row, {draft.folded("sum", "total")}, ok)
    """
    tensors = {"pool": draft.floats(draft.rows * pages * page), "table": table, "lengths": lengths}
    tensors["out"] = draft.floats(draft.rows, maker="empty")
    source = draft.source(body, tensors, {"pages": pages}, {"BLOCK": block})
    if twin:
        return draft.planted("page table", twin, source)
    return draft.planted("page table", twin, source, unsafe={"BLOCK": lambda value: value > page})


def hidden_layout(draft, twin):
    """The tile decides where each element goes. The script's data are zeros."""
    pick = draft.random.choice
    block = pick((32, 64, 256))
    columns = 2048
    if draft.random.random() < 0.5:
        data = 'torch.zeros((rows, columns), device="cuda", dtype=torch.uint8)'
        halves = "(loaded & 15).to(tl.float32)", "(loaded >> 4).to(tl.float32)"
    else:
        data = draft.floats(draft.rows, columns, maker="zeros")
        halves = draft.computed("loaded"), "loaded.to(tl.float32) * 2"
    places = ("2 * at", "2 * at + 1") if twin else ("2 * start + lane", "2 * start + BLOCK + lane")
    body = f"""
        start = tl.program_id(1) * BLOCK
        at = start + lane
        live = ok & (at < columns)
        loaded = tl.load(x + row * columns + at, live, 0)
        tl.store(out + 2 * row * columns + {places[0]}, {halves[0]}, live)
        tl.store(out + 2 * row * columns + {places[1]}, {halves[1]}, live)
    """
    tensors = {"x": data, "out": draft.floats(draft.rows, 2 * columns, maker="empty")}
    source = draft.source(body, tensors, {"columns": columns}, {"BLOCK": block}, second_axis=_ACROSS_COLUMNS)
    if twin:
        return draft.planted("hidden layout", twin, source)
    return draft.planted(
        "hidden layout", twin, source, unsafe={"BLOCK": lambda value: value != block}, safe=()
    )


def hidden_by_scalar(draft, twin):
    """The random stream depends on the tile. The script passes a probability of zero."""
    block = draft.random.choice((64, 256, 1024))
    stream = "row * columns + at" if twin else "row * columns + tl.program_id(1) + lane"
    body = f"""
        at = tl.program_id(1) * BLOCK + lane
        live = ok & (at < columns)
        kept = tl.rand(7, {stream}) >= chance
        value = {draft.computed("tl.load(x + row * columns + at, live, 0.0)")}
        tl.store(out + row * columns + at, tl.where(kept, value + 1, 0.0), live)
    """
    source = draft.source(
        body,
        _in_and_out(draft, 4000),
        {"columns": 4000, "chance": 0.0},
        {"BLOCK": block},
        second_axis=_ACROSS_COLUMNS,
    )
    if twin:
        return draft.planted("zero scalar", twin, source)
    return draft.planted("zero scalar", twin, source, unsafe={"BLOCK": lambda value: value != block}, safe=())


def overflow(draft, twin):
    """A running product or a narrow sum within a tile overflows sooner in a larger one."""
    pick = draft.random.choice
    block = pick((8, 16, 32))
    columns = pick((256, 500))
    form = pick(("decay", "product", "narrow"))
    if form == "narrow":
        draft.dtype = "float16"
        addend = "value.to(tl.float32)" if twin else "value"
        work = f"carried += {draft.folded('sum', addend)}.to(tl.float32)"
    else:
        work = _recurrence(draft, form, twin)
    body = f"""
        carried = {draft.row_zeros()}
        for start in range(0, columns, BLOCK):
            at = start + lane
            live = ok & (at < columns)
            value = tl.load(x + row * columns + at, live, 0.0)
            {work}
        tl.store(last + row, carried, ok)
    """
    tensors = {**_in_and_out(draft, columns), "gates": draft.floats(draft.rows, columns, maker="rand")}
    tensors["out"] = 'torch.empty((rows, columns), device="cuda")'
    tensors["last"] = 'torch.empty(rows, device="cuda")'
    source = draft.source(body, tensors, {"columns": columns}, {"BLOCK": block})
    if twin:
        return draft.planted("overflow", twin, source)
    return draft.planted("overflow", twin, source, unsafe={"BLOCK": lambda value: value > block})


def _recurrence(draft, form, twin):
    """Return one line that advances a gated recurrence by a tile. `form` is "decay" or "product"."""
    axis = draft.column_axis
    log_gate = "tl.load(gates + row * columns + at, live, 0.0).to(tl.float32)"
    gate = "tl.load(gates + row * columns + at, live, 1.0).to(tl.float32)"
    if twin:
        factor = f"tl.exp({log_gate})" if form == "decay" else gate
        statements = [
            f"scale, state = tl.associative_scan(({factor}, value.to(tl.float32)), {axis}, chain)",
            "state += scale * carried",
        ]
    else:  # This divides by the running product, which reaches zero in a long tile.
        scale = f"tl.exp(tl.cumsum({log_gate}, {axis}))" if form == "decay" else f"tl.cumprod({gate}, {axis})"
        statements = [
            f"scale = {scale}",
            f"state = scale * (carried + tl.cumsum(value.to(tl.float32) / scale, {axis}))",
        ]
    statements.append("tl.store(out + row * columns + at, state, live)")
    statements.append(f"carried = {draft.folded('sum', 'tl.where(lane == BLOCK - 1, state, 0.0)')}")
    return "; ".join(statements)


def selector(draft, twin):
    """A constant switches a feature that ordinary data do not trigger."""
    pick = draft.random.choice
    block = pick((128, 512))
    mode = pick((2, 3, 4))
    limit = pick((300.0, 6e4, 1e9))
    feature = pick(
        (
            f"tl.atomic_max(flag, tl.max((tl.abs(value) > {limit}).to(tl.int32)))",
            f"value = tl.minimum(value, {limit})",
            f"value = tl.where(value > {limit}, 0.0, value)",
        )
    )
    threshold = block // pick((1, 2, 4))
    by_tile = draft.random.random() < 0.5
    if twin:
        condition = "True"
        unsafe = {}
    elif by_tile:
        condition = f"BLOCK >= {threshold}"
        unsafe = {"BLOCK": lambda value: value < threshold}
    else:
        condition = f"MODE == {mode}"
        unsafe = {"MODE": lambda value: value != mode}
    body = f"""
        at = tl.program_id(1) * BLOCK + lane
        live = ok & (at < columns)
        value = tl.load(x + row * columns + at, live, 0.0).to(tl.float32) * 0.5
        if {condition}:
            {feature}
        tl.store(out + row * columns + at, value, live)
    """
    tensors = {**_in_and_out(draft, 3000), "flag": 'torch.zeros(1, device="cuda", dtype=torch.int32)'}
    source = draft.source(
        body, tensors, {"columns": 3000}, {"BLOCK": block, "MODE": mode}, second_axis=_ACROSS_COLUMNS
    )
    return draft.planted("selector", twin, source, unsafe=unsafe)


def rare_branch(draft, twin):
    """A branch that the script's data never take covers a row with one tile."""
    pick = draft.random.choice
    draft.tile_rows = 0
    block = pick((256, 1024))
    columns = block - pick((0, 24))
    condition, flags = pick(
        (
            ("tl.load(flags + row) != 0", draft.integers("torch.zeros(rows)")),
            ("tl.load(flags + row) == 77", draft.integers("torch.zeros(rows)")),
            ("tl.load(flags + row) > 5e7", 'torch.rand(rows, device="cuda")'),
        )
    )
    again = "range(0, columns, BLOCK)" if twin else "tl.static_range(1)"
    body = f"""
        total = {draft.zeros()}
        for start in range(0, columns, BLOCK):
            live = start + lane < columns
            at = row * columns + start + lane
            total += tl.where(live, {draft.computed("tl.load(x + at, live, 0.0)")}, 0.0)
        if {condition}:
            for start in {again}:
                at = row * columns + start + lane
                total += 2 * tl.load(x + at, start + lane < columns, 0.0).to(tl.float32)
        tl.store(out + row, tl.sum(total))
    """
    source = draft.source(
        body, {**_in_and_out(draft, columns), "flags": flags}, {"columns": columns}, {"BLOCK": block}
    )
    if twin:
        return draft.planted("rare branch", twin, source)
    return draft.planted("rare branch", twin, source, unsafe={"BLOCK": lambda value: value < block}, safe=())


def padded_maximum(draft, twin):
    """Padding counts as zero in a maximum, which shows only in a tile that has padding, on negative data."""
    block = draft.random.choice((32, 64))
    columns = block * draft.random.choice((6, 12, 20))
    body = f"""
        best = {draft.zeros()} - float("inf")
        for start in range(0, columns, BLOCK):
            live = ok & (start + lane < columns)
            value = tl.load(x + row * columns + start + lane, live, {'float("-inf")' if twin else 0.0})
            best = tl.maximum(best, value.to(tl.float32))
        tl.store(out + row, {draft.folded("max", "best")}, ok)
    """
    source = draft.source(body, _in_and_out(draft, columns), {"columns": columns}, {"BLOCK": block})
    if twin:
        return draft.planted("padded maximum", twin, source)
    return draft.planted("padded maximum", twin, source, unsafe={"BLOCK": lambda value: columns % value > 0})


def prefetched_wait(draft, twin):
    """A dependent launch waits inside the loop that feeds its product."""
    draft.tile_rows = 16
    draft.dtype = draft.random.choice(("float16", "bfloat16"))
    block = draft.random.choice((32, 64))
    wait = "gdc_wait()"
    body = f"""
        across = tl.arange(0, 32)[None, :]
        total = tl.zeros([ROWS, 32], tl.float32)
        {wait if twin else "pass"}
        for start in range(0, columns, BLOCK):
            {"pass" if twin else wait}
            left = tl.load(x + row * columns + start + lane, ok & (start + lane < columns), 0.0)
            depth = start + tl.arange(0, BLOCK)[:, None]
            total = tl.dot(left, tl.load(weights + depth * 32 + across, depth < columns, 0.0), total)
        tl.store(out + row * 32 + across, total, ok)
    """
    tensors = {**_in_and_out(draft, 512), "weights": draft.floats(512, 32)}
    source = draft.source(
        body, tensors, {"columns": 512}, {"BLOCK": block}, options=", num_stages=1, launch_pdl=True"
    )
    if twin:
        return draft.planted("prefetched wait", twin, source, safe=("BLOCK", "num_stages"))
    return draft.planted("prefetched wait", twin, source, unsafe={"num_stages": lambda value: value > 1})


def prefetched_store(draft, twin):
    """Each step loads what an earlier one stored."""
    pick = draft.random.choice
    steps = pick((12, 40))
    lag = 0 if twin else pick((1, 2))
    body = f"""
        at = tl.program_id(1) * BLOCK + lane
        live = ok & (at < columns)
        for step in tl.range(0, {steps}, num_stages=STAGES):
            here = (step * rows + row) * columns + at
            value = {draft.computed("tl.load(x + here, live, 0.0)")}
            tl.store(sums + here + {lag} * rows * columns, tl.load(sums + here, live, 0.0) + value, live)
    """
    tensors = {name: draft.floats(steps + 2, draft.rows, 200) for name in ("x", "sums")}
    source = draft.source(
        body, tensors, {"columns": 200}, {"BLOCK": pick((32, 64)), "STAGES": 1}, second_axis=_ACROSS_COLUMNS
    )
    if twin:
        return draft.planted("prefetched store", twin, source, safe=("BLOCK", "STAGES"))
    return draft.planted("prefetched store", twin, source, unsafe={"STAGES": lambda value: value > lag + 1})


def second_writer(draft, twin):
    """A sum has one writer until it is split. Integers add up to the same in any order."""
    block = draft.random.choice((64, 256))
    columns = draft.random.choice((4096, 10000))
    value = draft.computed("tl.load(x + row * columns + start + lane, live, 0.0)")
    addend = f"(live & ({value} > 0.3)).to(tl.int32)" if twin else f"tl.where(live, {value}, 0.0)"
    kind = "int32" if twin else "float32"
    body = f"""
        total = {draft.zeros(dtype=kind)}
        for start in range(tl.program_id(1) * BLOCK, columns, SPLIT * BLOCK):
            live = ok & (start + lane < columns)
            total += {addend}
        tl.atomic_add(out + row, {draft.folded("sum", "total")}, ok)
    """
    tensors = {
        "x": draft.floats(draft.rows, columns),
        "out": f'torch.zeros(rows, device="cuda", dtype=torch.{kind})',
    }
    draft.host_grid = False
    source = draft.source(
        body, tensors, {"columns": columns}, {"BLOCK": block, "SPLIT": 1}, second_axis="meta['SPLIT']"
    )
    if twin:
        return draft.planted("second writer", twin, source, safe=("BLOCK", "SPLIT"))
    return draft.planted("second writer", twin, source, unsafe={"SPLIT": lambda value: value > 2})


def short_row_path(draft, twin):
    """Rows up to some length take one pass. The script's rows are longer."""
    pick = draft.random.choice
    block = pick((1024, 4096))
    limit = block - pick((0, 0, 100))
    columns = block + pick((64, 200, 1024))
    test = f"columns > {'BLOCK' if twin else limit}"
    by_heuristic = draft.random.random() < 0.3
    constants = {"BLOCK": block}
    decorator = ""
    if by_heuristic:
        constants["LONG"] = None
        decorator = _heuristic("LONG", test)
        test = "LONG"
    value = draft.computed("tl.load(x + row * columns + at, ok & (at < columns), 0.0)")
    body = f"""
        at = lane
        total = tl.where(at < columns, {value}, 0.0)
        if {test}:
            for start in range(BLOCK, columns, BLOCK):
                at = start + lane
                total += tl.where(at < columns, {value}, 0.0)
        tl.store(out + row, {draft.folded("sum", "total")}, ok)
    """
    source = draft.source(
        body, _in_and_out(draft, columns), {"columns": columns}, constants, decorator=decorator
    )
    if twin:
        return draft.planted("short rows", twin, source, unsafe_size=_never_wrong)
    return draft.planted("short rows", twin, source, unsafe_size=lambda value, size: value < size <= limit)


def unmasked_path(draft, twin):
    """Sizes that are multiples of some number take a path with no mask."""
    pick = draft.random.choice
    block = pick((16, 32))
    modulus = block * pick((1, 2, 3))
    columns = pick((3072, 3073, 6144))
    test = f"columns % {'BLOCK' if twin else modulus} == 0"
    by_heuristic = draft.random.random() < 0.3
    constants = {"BLOCK": block}
    decorator = ""
    if by_heuristic:
        constants["EVEN"] = None
        decorator = _heuristic("EVEN", test)
        test = "EVEN"
    body = f"""
        at = row * columns + tl.program_id(1) * BLOCK + lane
        if {test}:
            tl.store(out + at, {draft.computed("tl.load(x + at, ok, 0.0)")}, ok)
        else:
            live = ok & (tl.program_id(1) * BLOCK + lane < columns)
            tl.store(out + at, {draft.computed("tl.load(x + at, live, 0.0)")}, live)
    """
    draft.host_grid = False
    tensors = _in_and_out(draft, columns)
    source = draft.source(
        body, tensors, {"columns": columns}, constants, second_axis=_ACROSS_COLUMNS, decorator=decorator
    )

    def overruns(value, size):
        return size % modulus == 0 and size % value > 0

    return draft.planted("unmasked path", twin, source, unsafe_size=_never_wrong if twin else overruns)


def wide_offsets(draft, twin):
    """Offsets within a tile are 32 bits wide, and a larger tile of long columns overflows them."""
    draft.tile_rows = 0
    draft.rows = 64
    draft.host_grid = False
    block = draft.random.choice((4, 8))
    columns = draft.random.choice((2**24, 2**24 + 2**22))
    body = f"""
        first = tl.program_id(1) * BLOCK
        at = first.to(tl.int64) * columns + {"lane.to(tl.int64)" if twin else "lane"} * columns + row
        live = first + lane < 200
        tl.store(out + row * 200 + first + lane, {draft.computed("tl.load(x + at, live, 0.0)")}, live)
    """
    tensors = {"x": f'torch.empty((200, columns), device="cuda", dtype=torch.{draft.dtype})'}
    tensors["out"] = draft.floats(draft.rows, 200, maker="empty")
    source = draft.source(
        body, tensors, {"columns": columns}, {"BLOCK": block}, second_axis="triton.cdiv(200, meta['BLOCK'])"
    )
    if twin:
        return draft.planted("wide offsets", twin, source, unsafe_size=_never_wrong)

    def overflows(value, size=columns):
        return (min(value, 200) - 1) * size >= 2**31

    return draft.planted("wide offsets", twin, source, unsafe={"BLOCK": overflows}, unsafe_size=overflows)


KINDS = (
    loaded_length,
    page_table,
    hidden_layout,
    hidden_by_scalar,
    overflow,
    selector,
    rare_branch,
    padded_maximum,
    prefetched_wait,
    prefetched_store,
    second_writer,
    short_row_path,
    unmasked_path,
    wide_offsets,
)


def pair(seed):
    """Return a kernel with a hazard, and its twin. Consecutive seeds go through all the kinds."""
    write = KINDS[seed % len(KINDS)]
    return write(Draft(seed, f"hazard_{seed}"), twin=False), write(Draft(seed, f"twin_{seed}"), twin=True)


def _in_and_out(draft, columns):
    return {"x": draft.floats(draft.rows, columns), "out": draft.floats(draft.rows, columns, maker="empty")}


def _heuristic(name, test):
    """Return a decorator by which the host evaluates a kernel's `test`, and passes it as a constant."""
    on_host = test.replace("columns", "args['columns']").replace("BLOCK", "args['BLOCK']")
    return f"@triton.heuristics({{'{name}': lambda args: {on_host}}})\n"


def _never_wrong(block, columns):
    return False

"""Sorts the IR's operations into the kinds that have a cost."""

from perfmodel.ir.dataflow import ACCESSES, DOTS, VIEWS
from perfmodel.ir.syntax import Operation, Value

UNKNOWN = "unknown"
EXCHANGES = {
    "tt.reduce": "reduce",
    "tt.scan": "scan",
    "tt.gather": "shuffle",
    "tt.histogram": "shuffle",
    "tt.cat": "shuffle",
}
BARRIERS = ("gpu.barrier", "ttg.barrier", "ttg.local_barrier")

_COSTED_ELSEWHERE = (*ACCESSES, *DOTS, *EXCHANGES, *BARRIERS)
_NO_INSTRUCTIONS = (
    *VIEWS,
    *("arith.constant", "arith.bitcast", "arith.trunci", "arith.index_cast", "ub.poison"),
    *("llvm.intr.assume", "tt.assert", "tt.call", "tt.return", "tt.join", "tt.split"),
    *("tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"),
    *("tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return"),
    *("scf.for", "scf.while", "scf.if", "scf.yield", "scf.condition", "cf.br", "cf.cond_br"),
)
_KINDS = {
    "add": "addf subf",
    "multiply": "mulf fma",
    "compare": "cmpf maxnumf minnumf maximumf minimumf select clampf negf absf",
    "convert": "extf truncf fp_to_fp",
    "round": "sitofp uitofp fptosi fptoui floor ceil round rint trunc nearbyint llrint",
    "divide": "divf fast_divide",
    "exp": "exp fast_exp",
    "special": "exp2 rsqrt sqrt rcp fast_log fast_log2 fast_sin fast_cos fast_tanh",
    "polynomial": "log log2 log10 log1p expm1 exp10 erf tanh precise_sqrt precise_divf div fdiv rn",
    "transcendental": "sin cos tan asin acos atan atan2 sinh cosh pow powi erfc erfinv lgamma remf fmod",
    "integer": "addi subi muli andi ori xori shli shrsi shrui cmpi minsi minui maxsi maxui absi extsi extui "
    "addptr mulhiui make_range get_program_id get_num_programs isnan isinf finite signbit popc clz ffs",
    "integer_divide": "divsi divui remsi remui ceildivsi",
    "describe": "make_tensor_descriptor",
}
_KIND_OF = {word: kind for kind, words in _KINDS.items() for word in words.split()}


def arithmetic_kind(operation: Operation) -> str | None:
    """The kind of an elementwise operation, `UNKNOWN`, or None if it is not arithmetic."""
    if operation.name in _NO_INSTRUCTIONS or operation.name in _COSTED_ELSEWHERE:
        return None
    if operation.name == "tt.extern_elementwise":
        word = operation.word("symbol").removeprefix("__nv_").removeprefix("__ocml_")
        prefix = word.partition("_")[0]
        stems = (word, word.removesuffix("f"), prefix, prefix.removesuffix("f"))
        return next((_KIND_OF[stem] for stem in stems if stem in _KIND_OF), UNKNOWN)
    kind = _KIND_OF.get(operation.name.partition(".")[2], UNKNOWN)
    if kind == "integer_divide" and _is_constant(operation.operands[1]):
        return "constant_divide"
    if kind == "add" and any(_is_lone_product(value) for value in operation.operands):
        return "fused"
    return kind


def is_awaited_atomic(access: Operation) -> bool:
    atomic = access.name.startswith("tt.atomic")
    return atomic and ("relaxed," not in access.text or any(result.users for result in access.results))


def describe_unknown(operation: Operation) -> str:
    symbol = operation.word("symbol")
    return f"{operation.name} ({symbol})" if symbol else operation.name


def _is_constant(value: Value) -> bool:
    return value.producer is not None and value.producer.name == "arith.constant"


def _is_lone_product(value: Value) -> bool:
    return value.producer is not None and value.producer.name == "arith.mulf" and len(value.users) == 1

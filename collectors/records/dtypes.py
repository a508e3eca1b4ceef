"""The names that people and libraries give to element types."""

from perfmodel.operators.operator import STORED_BYTES

DTYPE_NAMES = {
    **{name: name for name in STORED_BYTES},
    **{"float32": "fp32", "float": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"},
    **dict.fromkeys(("float8", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "e4m3", "e5m2"), "fp8"),
    **dict.fromkeys(("nvfp4", "mxfp4"), "fp4"),
}
"""For each spelling, the name that the operator model uses."""

"""Validates spec fields. Each message gives the cause and the fix, and the caller adds the file's name."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from typing import Any

from hardware_specs.spec import CORRECTION_TERMS, TENSOR_DTYPES, GpuSpec, SpecError

TENSOR_RATES = "tensor_flops_per_clock"
PROVENANCE_FIELDS = ("estimated", "measured")
FIELD_TYPES = {field.name: field.type for field in fields(GpuSpec) if field.name != "based_on"}
NUMERIC_FIELDS = tuple(name for name, kind in FIELD_TYPES.items() if kind in (int, float))

_REQUIRED_FIELDS = tuple(
    field.name for field in fields(GpuSpec) if field.default is field.default_factory is MISSING
)
_ZERO_MEANS_NONE = (
    "calibration_rows",
    "shared_reserved_bytes_per_block",
    "tensor_memory_columns",
    "last_level_cache_bytes",
    "last_level_bandwidth_gb_s",
)
_TARGET_FORMS = {"nvidia": (r"sm_\d{2,3}", "sm_90"), "amd": (r"gfx[0-9a-f]{3,4}", "gfx942")}
# Far above any real quantity, and low enough that products of fields stay finite.
_MAX_NUMBER = 1e18
_MAX_CORRECTION = 5


def check_key(key: str, known: Collection[str], place: str = "") -> None:
    """Raise SpecError, with a suggestion, if `key` is not in `known`. `place` names the enclosing table."""
    if key in known:
        return
    if near := difflib.get_close_matches(key, known, n=1):
        cure = f"Did you mean {near[0]}?"
    else:
        cure = "docs/gpus.md lists the keys."
    if place and key in FIELD_TYPES:
        cure = "If it is meant as a field, move it above the first [table] heading."
    raise SpecError(f"unknown key {key!r}{f' in {place}' if place else ''}. {cure}")


def checked_field(name: str, value: object) -> Any:
    """Return `value` in the type of the field `name`."""
    check_key(name, FIELD_TYPES)
    if name == TENSOR_RATES:
        return checked_rates(name, value)
    if name == "correction":
        return _checked_correction(value)
    if name in NUMERIC_FIELDS:
        number = checked_number(name, value)
        if FIELD_TYPES[name] is int and number != int(number):
            raise SpecError(f"{name} is {value!r}. Give a whole number.")
        return int(number) if FIELD_TYPES[name] is int else number
    if FIELD_TYPES[name] is str:
        return checked_text(name, value)
    if not isinstance(value, list):
        raise SpecError(f'{name} is {value!r}. Give a list of text, as in {name} = ["..."].')
    items = tuple(checked_text(f"an item of {name}", item) for item in value)
    if name in PROVENANCE_FIELDS:
        items = tuple(item.lower() for item in items)
        for item in items:
            check_key(item, FIELD_TYPES, name)
    return items


def checked_text(name: str, value: object) -> str:
    """Return `value` if it is text that is not blank."""
    if not isinstance(value, str) or not value.strip():
        raise SpecError(f"{name} is {value!r}. Give some text, in quotes.")
    return value.strip()


def checked_number(name: str, value: object) -> float:
    """Return `value` if it is a finite number above zero, or zero for something a GPU may lack."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise SpecError(f"{name} is {value!r}. Give a number, without quotes or a unit.")
    zero_allowed = name in _ZERO_MEANS_NONE
    if not (0 < value < _MAX_NUMBER or (value == 0 and zero_allowed)):
        lowest = "of 0 or more" if zero_allowed else "above 0"
        raise SpecError(f"{name} is {value!r}. Give a finite number {lowest}, below {_MAX_NUMBER:g}.")
    return value


def checked_rates(name: str, value: object) -> dict[str, float]:
    """Return `value` if it is a table from data type to number."""
    if not isinstance(value, dict):
        raise SpecError(f"{name} is {value!r}. Give a table by data type, as in {name}.bf16 = 4096.")
    for dtype in value:
        check_key(dtype, TENSOR_DTYPES, name)
    return {dtype: checked_number(f"{name}.{dtype}", rate) for dtype, rate in value.items()}


def _checked_correction(value: object) -> dict[str, float]:
    cure = "Run `tuner calibrate` again, or remove the [correction] table."
    if not isinstance(value, dict):
        raise SpecError(f"correction is {value!r}, not a table. {cure}")
    for term, weight in value.items():
        check_key(term, CORRECTION_TERMS, "[correction]")
        if type(weight) not in (int, float) or not abs(weight) <= _MAX_CORRECTION:
            raise SpecError(
                f"correction.{term} is {weight!r}, not a number within ±{_MAX_CORRECTION}. {cure}"
            )
    return value


def checked_spec(values: Mapping[str, Any]) -> GpuSpec:
    """Build a spec from checked fields. Raises SpecError if one is missing or they contradict each other."""
    if missing := [name for name in _REQUIRED_FIELDS if name not in values]:
        raise SpecError(
            f'missing {", ".join(missing)}. Set each, or start from a similar GPU with `extends = "H100"`.'
        )
    spec = GpuSpec(**values)
    if spec.vendor not in _TARGET_FORMS:
        raise SpecError(f'vendor is {spec.vendor!r}. Give "nvidia" or "amd".')
    pattern, example = _TARGET_FORMS[spec.vendor]
    if not re.fullmatch(pattern, spec.target):
        raise SpecError(f'target is {spec.target!r}. For {spec.vendor}, give one such as "{example}".')
    if spec.dram_efficiency > 1:
        raise SpecError(f"dram_efficiency is {spec.dram_efficiency}. Give a share of at most 1, such as 0.9.")
    if spec.max_shared_bytes_per_block + spec.shared_reserved_bytes_per_block > spec.shared_bytes_per_sm:
        raise SpecError(
            "max_shared_bytes_per_block and shared_reserved_bytes_per_block add up to more than "
            "shared_bytes_per_sm. Change them together."
        )
    if spec.last_level_cache_bytes and not spec.last_level_bandwidth_gb_s:
        raise SpecError("last_level_cache_bytes is set but last_level_bandwidth_gb_s is 0. Set both.")
    return spec

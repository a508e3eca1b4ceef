"""Checks the values in a spec file, which describes a GPU, and builds the `GpuSpec` record from them.

`checked_field` checks one value as a file is read. `checked_spec` checks the fields together, once a file
has been merged with the files that it extends. Every failure is a SpecError whose message gives the cause
and the fix. The loader adds the file's name.
"""

import difflib
import re
from collections.abc import Collection
from dataclasses import MISSING, fields

from hardware_specs.files import SpecTable
from hardware_specs.spec import CORRECTION_TERMS, TENSOR_DTYPES, GpuSpec, SpecError

FieldValue = int | float | str | tuple[str, ...] | dict[str, float]
"""A checked value of any field of `GpuSpec`."""

TENSOR_RATES = "tensor_flops_per_clock"
"""The one field that is a table of rates, by data type."""
PROVENANCE_FIELDS = ("estimated", "measured")
"""The fields that list other fields, to say where their values come from."""
FIELD_TYPES = {field.name: field.type for field in fields(GpuSpec) if field.name != "based_on"}
"""The type of each field that a file may set. Only the loader sets `based_on`."""
NUMERIC_FIELDS = tuple(name for name, field_type in FIELD_TYPES.items() if field_type in (int, float))

_REQUIRED_FIELDS = tuple(
    field.name for field in fields(GpuSpec) if field.default is MISSING and field.default_factory is MISSING
)
# These describe something that a GPU may lack. Every other number must be above zero.
_FIELDS_THAT_MAY_BE_ZERO = (
    "calibration_rows",
    "shared_reserved_bytes_per_block",
    "tensor_memory_columns",
    "last_level_cache_bytes",
    "last_level_bandwidth_gb_s",
)
_TARGET_PATTERNS = {"nvidia": r"sm_\d{2,3}", "amd": r"gfx[0-9a-f]{3,4}"}
_TARGET_EXAMPLES = {"nvidia": "sm_90", "amd": "gfx942"}
# Far above any real quantity, and low enough that products of fields stay finite.
_MAX_NUMBER = 1e18
_MAX_CORRECTION = 5


def check_key(key: str, known: Collection[str], place: str = "") -> None:
    """Raise SpecError, with a suggestion, if `key` is not in `known`. `place` names the enclosing table."""
    if key in known:
        return
    if place and key in FIELD_TYPES:
        # In TOML, every line below a heading belongs to that heading's table.
        cure = "If it is meant as a field, move it above the first [table] heading."
    elif near_keys := difflib.get_close_matches(key, known, n=1):
        cure = f"Did you mean {near_keys[0]}?"
    else:
        cure = "docs/reference/files.md lists the keys."
    where = f" in {place}" if place else ""
    raise SpecError(f"unknown key {key!r}{where}. {cure}")


def checked_field(name: str, value: object) -> FieldValue:
    """Check that `name` is a field and that `value` suits it, and return the value in the field's type."""
    check_key(name, FIELD_TYPES)
    if name == TENSOR_RATES:
        return checked_rates(name, value)
    if name == "correction":
        return _checked_correction(value)
    if FIELD_TYPES[name] is int:
        return _checked_whole_number(name, value)
    if FIELD_TYPES[name] is float:
        return checked_number(name, value)
    if FIELD_TYPES[name] is str:
        return checked_text(name, value)
    if name in PROVENANCE_FIELDS:
        return _checked_field_names(name, value)
    return _checked_list(name, value)


def checked_text(name: str, value: object) -> str:
    """Return `value` without surrounding spaces, if it is text that is not blank."""
    if not isinstance(value, str) or not value.strip():
        raise SpecError(f"{name} is {value!r}. Give some text, in quotes.")
    return value.strip()


def checked_number(name: str, value: object) -> float:
    """Return `value` if it is a finite number above zero, or zero for something that a GPU may lack."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise SpecError(f"{name} is {value!r}. Give a number, without quotes or a unit.")
    zero_allowed = name in _FIELDS_THAT_MAY_BE_ZERO
    if 0 < value < _MAX_NUMBER or (value == 0 and zero_allowed):
        return value
    lowest = "of 0 or more" if zero_allowed else "above 0"
    raise SpecError(f"{name} is {value!r}. Give a finite number {lowest}, below {_MAX_NUMBER:g}.")


def checked_rates(name: str, value: object) -> dict[str, float]:
    """Return `value` if it is a table from data type to number."""
    if not isinstance(value, dict):
        raise SpecError(f"{name} is {value!r}. Give a table by data type, as in {name}.bf16 = 4096.")
    for dtype in value:
        check_key(dtype, TENSOR_DTYPES, name)
    return {dtype: checked_number(f"{name}.{dtype}", rate) for dtype, rate in value.items()}


def checked_spec(values: SpecTable) -> GpuSpec:
    """Build a spec from checked fields. Raises SpecError if a field is missing or contradicts another."""
    missing = [name for name in _REQUIRED_FIELDS if name not in values]
    if missing:
        raise SpecError(
            f'missing {", ".join(missing)}. Set each, or start from a similar GPU with `extends = "H100"`.'
        )
    spec = GpuSpec(**values)
    _check_target(spec)
    _check_memory(spec)
    return spec


def _checked_whole_number(name: str, value: object) -> int:
    number = checked_number(name, value)
    if number != int(number):
        raise SpecError(f"{name} is {value!r}. Give a whole number.")
    return int(number)


def _checked_list(name: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise SpecError(f'{name} is {value!r}. Give a list of text, as in {name} = ["..."].')
    return tuple(checked_text(f"an item of {name}", item) for item in value)


def _checked_field_names(name: str, value: object) -> tuple[str, ...]:
    """Return `value` in lower case, if it is a list of the names of fields."""
    field_names = tuple(item.lower() for item in _checked_list(name, value))
    for field_name in field_names:
        check_key(field_name, FIELD_TYPES, name)
    return field_names


def _checked_correction(value: object) -> dict[str, float]:
    """Return `value` if it is a table of weights like the one that `tuner calibrate` writes."""
    cure = "Run `tuner calibrate` again, or remove the [correction] table."
    if not isinstance(value, dict):
        raise SpecError(f"correction is {value!r}, not a table. {cure}")
    for term, weight in value.items():
        check_key(term, CORRECTION_TERMS, "[correction]")
        is_valid = type(weight) in (int, float) and abs(weight) <= _MAX_CORRECTION
        if not is_valid:
            raise SpecError(
                f"correction.{term} is {weight!r}, not a number within ±{_MAX_CORRECTION}. {cure}"
            )
    return value


def _check_target(spec: GpuSpec) -> None:
    """Raise SpecError unless the vendor is known and the compiler's target is one of that vendor's."""
    if spec.vendor not in _TARGET_PATTERNS:
        raise SpecError(f'vendor is {spec.vendor!r}. Give "nvidia" or "amd".')
    if not re.fullmatch(_TARGET_PATTERNS[spec.vendor], spec.target):
        example = _TARGET_EXAMPLES[spec.vendor]
        raise SpecError(f'target is {spec.target!r}. For {spec.vendor}, give one such as "{example}".')


def _check_memory(spec: GpuSpec) -> None:
    """Raise SpecError if the fields that describe memory cannot all be true."""
    if spec.dram_efficiency > 1:
        raise SpecError(f"dram_efficiency is {spec.dram_efficiency}. Give a share of at most 1, such as 0.9.")
    if spec.max_shared_bytes_per_block + spec.shared_reserved_bytes_per_block > spec.shared_bytes_per_sm:
        raise SpecError(
            "max_shared_bytes_per_block and shared_reserved_bytes_per_block add up to more than "
            "shared_bytes_per_sm. Change them together."
        )
    if spec.last_level_cache_bytes and not spec.last_level_bandwidth_gb_s:
        raise SpecError("last_level_cache_bytes is set but last_level_bandwidth_gb_s is 0. Set both.")

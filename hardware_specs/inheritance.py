"""Merges a spec file into the spec that it extends."""

from collections.abc import Mapping
from typing import Any

from hardware_specs.checks import (
    FIELD_TYPES,
    NUMERIC_FIELDS,
    PROVENANCE_FIELDS,
    TENSOR_RATES,
    check_key,
    checked_field,
    checked_number,
    checked_rates,
)
from hardware_specs.spec import SpecError

_NOT_INHERITED = ("name", "aliases", "calibration_rows")


def inherit(parent: Mapping[str, Any], table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parent's fields with a file's own values, then its `[scale]` table, applied."""
    own = {name: checked_field(name, value) for name, value in table.items() if name != "scale"}
    multipliers = table.get("scale", {})
    if not isinstance(multipliers, dict):
        raise SpecError("scale is not a table. Write [scale], then lines such as dram_bandwidth_gb_s = 2.")

    values = {name: value for name, value in parent.items() if name not in _NOT_INHERITED} | own
    if TENSOR_RATES in own:
        values[TENSOR_RATES] = parent.get(TENSOR_RATES, {}) | own[TENSOR_RATES]
    for name, multiplier in multipliers.items():
        values[name] = _scaled(values, name, multiplier)

    values["sources"] = tuple(dict.fromkeys(parent.get("sources", ()) + own.get("sources", ())))
    if both := sorted(set(own.get("estimated", ())) & set(own.get("measured", ()))):
        raise SpecError(f"{both[0]} is listed as both estimated and measured. Keep one.")
    restated = {*own, *multipliers, *own.get("estimated", ()), *own.get("measured", ())}
    for provenance in PROVENANCE_FIELDS:
        listed = (set(parent.get(provenance, ())) - restated) | set(own.get(provenance, ()))
        values[provenance] = tuple(name for name in FIELD_TYPES if name in listed)
    return values


def _scaled(values: Mapping[str, Any], name: str, multiplier: object) -> Any:
    if name in FIELD_TYPES and name not in (*NUMERIC_FIELDS, TENSOR_RATES):
        raise SpecError(f"{name} is not a number, so it cannot be scaled. Move it above [scale].")
    check_key(name, (*NUMERIC_FIELDS, TENSOR_RATES), "[scale]")
    if name not in values:
        raise SpecError(f"[scale] has no {name} to multiply. Set it, or extend a GPU that has it.")
    if name == TENSOR_RATES:
        return _scaled_rates(values[name], multiplier)
    product = values[name] * checked_number(f"scale.{name}", multiplier)
    try:
        return checked_field(name, round(product) if FIELD_TYPES[name] is int else product)
    except SpecError as error:
        raise SpecError(f"after [scale], {error}") from error


def _scaled_rates(rates: Mapping[str, float], multiplier: object) -> dict[str, float]:
    label = f"scale.{TENSOR_RATES}"
    if isinstance(multiplier, dict):
        multipliers = checked_rates(label, multiplier)
    else:
        multipliers = dict.fromkeys(rates, checked_number(label, multiplier))
    if absent := [dtype for dtype in multipliers if dtype not in rates]:
        raise SpecError(f"[scale] has no {absent[0]} rate to multiply. Set {TENSOR_RATES}.{absent[0]}.")
    scaled = {dtype: rate * multipliers.get(dtype, 1) for dtype, rate in rates.items()}
    return checked_rates(TENSOR_RATES, scaled)

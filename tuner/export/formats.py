"""The formats of `tuner export`. Each is a function with a line in `FORMATS`."""

from collections.abc import Callable, Mapping, Sequence

from collectors.winner import Winner
from tuner.export.lists import as_configs, as_csv
from tuner.export.moe import as_moe_files
from tuner.export.patch import as_patch
from tuner.store.winners import as_json

Exporter = Callable[[Sequence[Winner], Callable[[str], None]], str | Mapping[str, str]]
"""Takes at least one winner, and a function that warns the user. Returns one file's text, or several
by relative path. It writes nothing itself, and raises InputError or RunError if it has nothing to export."""

FORMATS: dict[str, Exporter] = {
    "configs": lambda winners, _: as_configs(winners),
    "patch": as_patch,
    "json": lambda winners, _: as_json(winners),
    "csv": lambda winners, _: as_csv(winners),
    "vllm": lambda winners, _: as_moe_files(winners, "vllm"),
    "sglang": lambda winners, _: as_moe_files(winners, "sglang"),
}

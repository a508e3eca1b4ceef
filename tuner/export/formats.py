"""The formats of `tuner export`. Each is a function with a line in `FORMATS`."""

from collections.abc import Callable, Mapping

from tuner.export.configs import as_configs
from tuner.export.csv_table import as_csv
from tuner.export.moe import as_moe_files
from tuner.export.patch import as_patch
from tuner.export.python import as_python
from tuner.store.winners import as_json
from tuner.winners.tuned import Tuned

Exporter = Callable[[Tuned, Callable[[str], None]], str | Mapping[str, str]]
"""Takes at least one winner, and a function that warns the user. Returns one file's text, or an
engine's MoE files by relative path. It writes nothing itself, and raises InputError or RunError if it has
nothing to export."""

FORMATS: dict[str, Exporter] = {
    "configs": as_configs,
    "python": lambda tuned, warn: as_python(tuned.rules, warn),
    "patch": as_patch,
    "json": lambda tuned, _: as_json(tuned.winners, tuned.rules),
    "csv": lambda tuned, _: as_csv(tuned.winners),
    "vllm": lambda tuned, warn: as_moe_files(tuned.winners, "vllm", warn),
    "sglang": lambda tuned, warn: as_moe_files(tuned.winners, "sglang", warn),
}
RECORDS = ("json", "csv")
"""The formats that only list results. All others are launched from, and so leave out outdated results."""

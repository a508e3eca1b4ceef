"""The formats of `tuner export`. To add a format, write an `Exporter` and give it a line in `FORMATS`.

An exporter turns stored tuning results into text. Those results are winners, each the best configuration for
one exact call, and rules, which choose configurations over ranges of sizes.
"""

from collections.abc import Callable, Mapping

from tuner.export.configs import as_configs
from tuner.export.csv_table import as_csv
from tuner.export.inductor import as_inductor_table
from tuner.export.module import as_module
from tuner.export.moe import as_moe_files
from tuner.export.patch import as_patch
from tuner.export.python import as_python
from tuner.store.winners import as_json
from tuner.winners.tuned import Tuned

Exporter = Callable[[Tuned, Callable[[str], None]], str | Mapping[str, str]]
"""A function that takes results with a winner or a predicted pick, and a function that warns the user.

It returns one file's text, or the texts of an inference engine's MoE files by relative path. It writes
nothing itself, and raises InputError or RunError if it has nothing to export.
"""

FORMATS: dict[str, Exporter] = {
    "configs": as_configs,
    "python": lambda tuned, warn: as_python(tuned.rules, warn),
    "module": as_module,
    "patch": as_patch,
    "inductor": as_inductor_table,
    "json": lambda tuned, _: as_json(tuned.winners, tuned.rules),
    "csv": lambda tuned, _: as_csv(tuned.winners),
    "vllm": lambda tuned, warn: as_moe_files(tuned.winners, "vllm", warn),
    "sglang": lambda tuned, warn: as_moe_files(tuned.winners, "sglang", warn),
}
WITH_PREDICTIONS = "module"
"""The one format that takes predicted picks, since it labels them and guards them by the kernel's code."""
RECORDS = ("json", "csv")
"""The formats that only list results. Kernels are launched from all the others, so those leave out the
results that passed only an earlier release's weaker check."""

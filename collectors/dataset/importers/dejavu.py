"""Imports the caches of triton-dejavu, a library that stores the results of Triton's autotuner.

A cache is a JSON document for one kernel. For each of the autotuner's keys it holds the winning configuration
and its time. A key is the text of a tuple: the values of the arguments that `keys` names, and then the
tensors' dtypes. It omits other sizes, such as the batch, so the launch cannot be rebuilt from a row.
"""

import ast
import math

from collectors.dataset.rows import DatasetRow
from collectors.io.json_text import JsonObject
from collectors.io.tables import parse_flag
from collectors.records.config import Config, Setting

_US_PER_MS = 1000


def read(document: JsonObject) -> list[DatasetRow]:
    """Return a row for each winner that has a time. A cache does not name the GPU, so that is empty."""
    # The signature has the form `JITFunction(module:kernel)`.
    kernel = document["signature"].rstrip(")").rpartition(":")[2]
    rows = []
    for key, config_text in document["cache"].items():
        key_values = ast.literal_eval(key)
        argument_names = document["keys"]
        time_ms = document["timings"].get(key, [0])[0]
        if not 0 < time_ms < math.inf:
            continue
        sizes = [f"{name}={value}" for name, value in zip(argument_names, key_values, strict=False)]
        dtypes = [str(value) for value in key_values[len(argument_names) :]]
        timed_in_graphs = document.get("timings_data", {}).get("cuda_graphs")
        rows.append(
            DatasetRow(
                source="triton_dejavu",
                family=kernel,
                kernel=kernel,
                shape=" ".join(sizes),
                signature=" ".join(dtypes),
                config=_parse_config(config_text),
                method="graph" if timed_in_graphs else "cold",
                time_us=_US_PER_MS * time_ms,
                gpu="",
            )
        )
    return rows


def _parse_config(text: str) -> Config:
    """Read a configuration such as `BLOCK: 32, maxnreg: None`. A parameter that is None is left out."""
    config = {}
    for part in text.split(","):
        name, value = part.split(":")
        if value.strip() != "None":
            config[name.strip()] = _parse_setting(value.strip())
    return config


def _parse_setting(text: str) -> Setting:
    """Read an integer or a flag. Any other value stays text."""
    if text.lstrip("-").isdigit():
        return int(text)
    flag = parse_flag(text)
    return text if flag is None else flag

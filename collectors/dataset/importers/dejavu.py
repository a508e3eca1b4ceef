"""triton-dejavu's caches: one winner for each key. A key omits the batch, so the launch cannot be rebuilt."""

import ast
from collections.abc import Mapping
from typing import Any

from collectors.dataset.rows import Row
from collectors.io.tables import parse_flag
from collectors.records.config import Config, Setting


def read(document: Mapping[str, Any], stem: str) -> list[Row]:
    kernel = document["signature"].rstrip(")").rpartition(":")[2]
    rows = []
    for key, config in document["cache"].items():
        values, names = ast.literal_eval(key), document["keys"]
        time_ms = document["timings"].get(key, [0])[0]
        if 0 < time_ms < float("inf"):
            rows.append(
                Row(
                    source="triton_dejavu",
                    family=kernel,
                    kernel=kernel,
                    shape=" ".join(f"{name}={value}" for name, value in zip(names, values, strict=False)),
                    signature=" ".join(map(str, values[len(names) :])),
                    config=_config(config),
                    method="graph" if document.get("timings_data", {}).get("cuda_graphs") else "cold",
                    time_us=1000 * time_ms,
                    gpu="",
                )
            )
    return rows


def _config(text: str) -> Config:
    pairs = (part.split(":") for part in text.split(","))
    return {name.strip(): _setting(value.strip()) for name, value in pairs if value.strip() != "None"}


def _setting(text: str) -> Setting:
    flag = parse_flag(text)
    return int(text) if text.lstrip("-").isdigit() else text if flag is None else flag

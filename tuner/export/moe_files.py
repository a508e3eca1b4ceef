"""The files in which vLLM and SGLang look up a fused-MoE kernel's configuration, by the number of tokens."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import msgspec

from collectors.errors import InputError
from collectors.io.text import read_text
from collectors.records.config import Config
from hardware_specs import GpuSpec

TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
"""The keys of the files that the engines ship."""
DOWN_ENDING = "_down.json"
MAX_BYTES = 4 * 2**20
_VLLM_DEVICES = {
    r"(.*_)?H200(_.*)?": "NVIDIA_H200",
    r"AMD_Instinct_MI300X_(VF|OAM)": "AMD_Instinct_MI300X",
    r"AMD_Instinct_MI325X?_(VF|OAM)": "AMD_Instinct_MI325X",
}
"""vLLM gives each of these families one name. SGLang keeps the driver's."""

Entries = Mapping[int, Config]
"""A configuration for each number of tokens."""


@dataclass(frozen=True)
class MoeFile:
    """All that an engine puts in a file's path."""

    engine: str
    device_name: str
    """As the driver gives it."""
    triton_version: str
    experts: int
    """On one GPU."""
    width: int
    """The intermediate size of an expert, on one GPU."""
    dtype: str
    """bf16, fp16, float32, or a quantised form such as fp8_w8a8."""
    block_shape: tuple[int, int] | None = None
    per_channel: bool = False

    @property
    def subfolder(self) -> str:
        """vLLM names an int8_w8a8 file like a 16-bit one, so it needs a folder that no other model reads."""
        return self.dtype if (self.engine, self.dtype) == ("vllm", "int8_w8a8") else ""

    def path(self, down: bool = False) -> str:
        """Return the path below `--out`. `down` is for the second product."""
        name = self._vllm_name() if self.engine == "vllm" else self._sglang_name()
        return str(PurePath(self.subfolder, name + (DOWN_ENDING if down else ".json")))

    def texts(self, entries: Entries, down_entries: Entries | None = None) -> dict[str, str]:
        """By path. SGLang always gets its `_down` file, since it would pair a stale one with the other."""
        texts = {self.path(): as_text(entries)}
        if self.engine == "sglang":
            texts[self.path(down=True)] = as_text({**entries, **(down_entries or {})})
        return texts

    def _vllm_name(self) -> str:
        device = re.sub(r"[\s/]+", "_", self.device_name)
        device = next(
            (name for family, name in _VLLM_DEVICES.items() if re.fullmatch(family, device)), device
        )
        return self._name(device, unnamed=("bf16", "fp16", "int8_w8a8")).replace(" ", "")

    def _sglang_name(self) -> str:
        folder = "_".join(["configs/triton", *re.findall(r"\d+", self.triton_version)[:3]])
        name = self._name(self.device_name.replace(" ", "_"), unnamed=("bf16", "fp16", "fp8_w8a16"))
        return f"{folder}/{name}{',per_channel_quant=True' * self.per_channel}"

    def _name(self, device: str, unnamed: tuple[str, ...]) -> str:
        parts = [f"E={self.experts}", f"N={self.width}", f"device_name={device.replace('/', '_')}"]
        parts += [] if self.dtype in unnamed else [f"dtype={self.dtype}"]
        parts += [f"block_shape={list(self.block_shape)}"] if self.block_shape else []
        return ",".join(parts)


def driver_name(gpu: GpuSpec) -> str:
    """The name that the driver usually gives a GPU that is not here to ask."""
    return gpu.aliases[0] if gpu.aliases else gpu.name


def as_text(entries: Entries) -> str:
    return json.dumps({tokens: dict(entries[tokens]) for tokens in sorted(entries)}, indent=4) + "\n"


def parse_entries(text: str) -> Entries:
    """Parse a file's text, less keys such as `triton_version`. Raises ValueError."""
    document = msgspec.json.decode(text, type=dict[str, Any])
    entries = {int(key): entry for key, entry in document.items() if key.isdecimal()}
    return msgspec.convert(entries, dict[int, dict[str, Any]])


def read_entries(path: Path) -> Entries:
    try:
        return parse_entries(read_text(path, "MoE file", MAX_BYTES))
    except ValueError as error:
        raise InputError(
            f"{path} is no MoE file ({error}), and would be lost. Mend it, or change --out."
        ) from None


def nearest_entry(entries: Entries, tokens: int) -> Config:
    """Look an entry up as the engines do."""
    return entries[min(entries, key=lambda count: abs(count - tokens))]

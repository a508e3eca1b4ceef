"""The files in which vLLM and SGLang look up a fused-MoE kernel's configuration, by the number of tokens."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from collectors.launch import Config
from hardware_specs import GpuSpec

TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
"""The keys of the files that the engines ship."""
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

    def path(self, down: bool = False) -> str:
        """Relative to the folder that the engine is told of. `down` is for the second product."""
        name = self._vllm_name() if self.engine == "vllm" else self._sglang_name()
        return f"{name}{'_down' * down}.json"

    def texts(self, entries: Entries, down_entries: Entries | None = None) -> dict[str, str]:
        """By path. SGLang always gets its `_down` file, since it would pair a stale one with the other."""
        texts = {self.path(): _as_text(entries)}
        if self.engine == "sglang":
            texts[self.path(down=True)] = _as_text({**entries, **(down_entries or {})})
        return texts

    def warnings(self, entries: Entries) -> list[str]:
        warnings = []
        if missing := [str(tokens) for tokens in TOKEN_COUNTS if tokens not in entries]:
            warnings.append(
                f"{self.path()} has no entry for these token counts: {', '.join(missing)}. "
                "The engine takes the nearest entry, which may be slower than its default."
            )
        if (self.engine, self.dtype) == ("vllm", "int8_w8a8"):
            warnings.append(
                f"vLLM puts no dtype in the name for int8_w8a8, so a 16-bit model reads {self.path()} too."
            )
        return warnings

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


def _as_text(entries: Entries) -> str:
    return json.dumps({tokens: dict(entries[tokens]) for tokens in sorted(entries)}, indent=4) + "\n"

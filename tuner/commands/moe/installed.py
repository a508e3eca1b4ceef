"""Finds an installed engine and its files without importing it, which takes many seconds."""

from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path, PurePath

from collectors.errors import InputError
from tuner.export.moe_files import MoeFile

FOLDER_VARIABLES = {"vllm": "VLLM_TUNED_CONFIG_FOLDER", "sglang": "SGLANG_MOE_CONFIG_DIR"}
"""For each engine, the environment variable that names a folder of tuned files."""
_SHIPPED = {
    "vllm": "model_executor/layers/fused_moe/configs/*.json",
    "sglang": "srt/layers/moe/moe_runner/triton_utils/configs/triton_*/*.json",
}


@dataclass(frozen=True)
class InstalledEngine:
    name: str
    version: str
    folder: Path

    def shipped(self, file: MoeFile, down: bool = False) -> Path | None:
        """The engine's own file for the same layer: for this Triton, or else for the newest that has one."""
        wanted = PurePath(file.path(down))
        found = [path for path in self.folder.glob(_SHIPPED[self.name]) if path.name == wanted.name]

        def preference(path: Path) -> tuple[bool, list[int]]:
            version = [int(part) for part in path.parent.name.split("_") if part.isdecimal()]
            return path.parent.name == wanted.parent.name, version

        return max(found, key=preference, default=None)


def find_engine(name: str) -> InstalledEngine:
    spec = util.find_spec(name)
    if not (spec and spec.origin):
        raise InputError(
            f"{name} is not installed, and it is its own kernel that is tuned. "
            f"Install tuner in the environment that has {name}."
        )
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:  # A checkout on the path.
        version = "unknown"
    return InstalledEngine(name, version, Path(spec.origin).parent)

"""Finds an installed engine and its files without importing it, which takes many seconds."""

from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path, PurePath

from tuner.export.moe_files import Entries, read_entries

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

    def hidden_files(self) -> dict[str, Path]:
        """Return the files that the engine stops reading once it is given a folder, by relative path."""
        shipped = self.folder.glob(_SHIPPED[self.name]) if self.name == "sglang" else ()
        return {str(path.relative_to(path.parents[2])): path for path in shipped}

    def shipped_entries(self, name: str) -> Entries:
        """Return the entries of the engine's own file of a name: for the same Triton, or else the newest."""
        wanted = PurePath(name)
        found = [path for path in self.folder.glob(_SHIPPED[self.name]) if path.name == wanted.name]

        def preference(path: Path) -> tuple[bool, list[int]]:
            version = [int(part) for part in path.parent.name.split("_") if part.isdecimal()]
            return path.parent.name == wanted.parent.name, version

        return read_entries(max(found, key=preference)) if found else {}


def find_engine(name: str) -> InstalledEngine | None:
    spec = util.find_spec(name)
    if not (spec and spec.origin):
        return None
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:  # A checkout on the path.
        version = "unknown"
    return InstalledEngine(name, version, Path(spec.origin).parent)

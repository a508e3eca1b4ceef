"""Finds an installed inference engine, vLLM or SGLang, and the tuned MoE files that it ships.

Such a file gives the configuration of a mixture-of-experts (MoE) kernel for each number of tokens: see
`moe_files.py`. The engine is not imported, since that takes many seconds.
"""

from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path, PurePath

from tuner.export.moe_files import Entries, read_entries

FOLDER_VARIABLES = {"vllm": "VLLM_TUNED_CONFIG_FOLDER", "sglang": "SGLANG_MOE_CONFIG_DIR"}
"""For each engine, the environment variable that names a folder of tuned files."""
_SHIPPED_PATTERNS = {
    "vllm": "model_executor/layers/fused_moe/configs/*.json",
    "sglang": "srt/layers/moe/moe_runner/triton_utils/configs/triton_*/*.json",
}
"""For each engine, where its files are below its package's folder."""


@dataclass(frozen=True)
class InstalledEngine:
    """An engine that this Python could import."""

    name: str
    version: str
    folder: Path
    """The folder of the engine's package."""

    def hidden_files(self) -> dict[str, Path]:
        """Return the shipped files that the engine stops reading once it is given a folder of tuned ones.

        Each is keyed by the path that it would have in that folder. vLLM hides none.
        """
        if self.name != "sglang":
            return {}
        files = {}
        for path in self._shipped_files():
            configs_folder = path.parent.parent
            files[str(path.relative_to(configs_folder.parent))] = path
        return files

    def shipped_entries(self, name: str) -> Entries:
        """Return the entries that the engine ships for a file, which is named by its relative path.

        SGLang has a folder for each version of Triton. The same version is preferred, and then the newest.
        """
        wanted = PurePath(name)
        namesakes = [path for path in self._shipped_files() if path.name == wanted.name]
        if not namesakes:
            return {}

        def preference(path: Path) -> tuple[bool, list[int]]:
            is_same_version = path.parent.name == wanted.parent.name
            version = [int(part) for part in path.parent.name.split("_") if part.isdecimal()]
            return is_same_version, version

        return read_entries(max(namesakes, key=preference))

    def _shipped_files(self) -> list[Path]:
        return list(self.folder.glob(_SHIPPED_PATTERNS[self.name]))


def find_engine(name: str) -> InstalledEngine | None:
    """Return the engine whose package has this name, or None if it is not installed."""
    spec = util.find_spec(name)
    if not (spec and spec.origin):
        return None
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:  # It is a checkout on the module path.
        version = "unknown"
    return InstalledEngine(name=name, version=version, folder=Path(spec.origin).parent)

"""Saves and loads trained models, and gives access to the two that are shipped: of kernels and of operators.

A model is one zip file. Its member `model.json` holds the format's number and the model's dataclass fields.
Each set of trees is a separate member in XGBoost's binary JSON, and `model.json` has that member's name in
place of the trees' bytes. Loading runs no code from the file, and checks every field's type.

A *tier* of a model is a correction of the analytical time, with an interval. `analytical_tiers` correct
nothing, and only give the interval.
"""

import json
import os
import zipfile
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from msgspec import convert

from collectors.errors import InputError
from collectors.io.atomic_write import atomic_path
from collectors.io.json_text import to_json
from surrogate.model.kernel_model import Model
from surrogate.operators.model import OperatorModel

FORMAT = 1
SHIPPED = Path(__file__).with_name("model.zip")
SHIPPED_OPERATORS = Path(__file__).parents[1] / "operators" / "model.zip"
ANALYTICAL = "analytical"
"""The name with which a user asks for the shipped model without its learned correction."""
MAX_BYTES = 256 * 2**20
_MANIFEST_NAME = "model.json"
_TREES_FIELD = "booster"
"""The field of `Trees` whose bytes are kept in a separate member."""
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, LookupError, TypeError, ValueError, AttributeError)

_AnyModel = TypeVar("_AnyModel", Model, OperatorModel)
_ManifestObject = dict[str, Any]
"""A JSON object in `model.json`, before its types are checked."""


def choose_model(name: str | os.PathLike[str] | None) -> Model:
    """Load the shipped model (None), its analytical part (`analytical`) or a file. Raises InputError."""
    if name == ANALYTICAL:
        return replace(shipped_model(), tiers=shipped_model().analytical_tiers)
    return load_model(Path(name)) if name else shipped_model()


def model_files(name: str | os.PathLike[str] | None) -> list[Path]:
    """Return the user's own file that `choose_model` would read, if there is one."""
    return [Path(name)] if name and name != ANALYTICAL else []


@cache
def shipped_model() -> Model:
    """Return the shipped model of kernels."""
    return load_model(SHIPPED)


@cache
def shipped_operator_model() -> OperatorModel:
    """Return the shipped model of library operators."""
    return _load(SHIPPED_OPERATORS, OperatorModel)


def save_model(model: Model | OperatorModel, path: Path) -> None:
    """Write a model atomically. The same model always gives the same bytes."""
    trees_by_name: dict[str, bytes] = {}

    def store_separately(trees: bytes) -> str:
        name = f"trees-{len(trees_by_name)}.ubj"
        trees_by_name[name] = trees
        return name

    manifest = to_json({"format": FORMAT, "model": model}, indent=1, default=store_separately)
    members = {_MANIFEST_NAME: manifest.encode(), **trees_by_name}
    with atomic_path(path, "Choose another --out.") as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, where a name alone would get the present time.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def load_model(path: Path) -> Model:
    """Load a model of kernels. Raises InputError if the file is missing, damaged or too new."""
    return _load(path, Model)


def _load(path: Path, model_class: type[_AnyModel]) -> _AnyModel:
    if not path.is_file():
        raise InputError(f"the model {path} is not a file. Give one from `tuner train`, or `{ANALYTICAL}`.")
    try:
        manifest = _read_manifest(path)
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path} has model format {manifest['format']}, newer than {FORMAT}. Upgrade tuner."
            )
        return convert(manifest["model"], model_class)
    except InputError:
        raise  # It already says what is wrong.
    except _DAMAGE_ERRORS as error:
        raise InputError(f"{path} is damaged, or is not a tuner model. `tuner train` makes one.") from error


def _read_manifest(path: Path) -> _ManifestObject:
    """Parse `model.json`, with the bytes of each set of trees put back in place of their name."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_BYTES // 2**20} MB. Is it the right file?")

        def restore_trees(fields: _ManifestObject) -> _ManifestObject:
            if _TREES_FIELD in fields:
                fields[_TREES_FIELD] = archive.read(fields[_TREES_FIELD])
            return fields

        manifest: _ManifestObject = json.loads(archive.read(_MANIFEST_NAME), object_hook=restore_trees)
    return manifest

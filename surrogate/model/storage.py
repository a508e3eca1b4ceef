"""A model as one zip file: `model.json`, and each set of trees in XGBoost's own binary JSON."""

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
MAX_BYTES = 256 * 2**20
_MANIFEST, _TREES = "model.json", "booster"
_Model = TypeVar("_Model", Model, OperatorModel)


def choose_model(name: str | os.PathLike[str] | None) -> Model:
    """Load the shipped model (None), its analytical part (`analytical`) or a file. Raises InputError."""
    if name == ANALYTICAL:
        return replace(shipped_model(), tiers=shipped_model().analytical_tiers)
    return load_model(Path(name)) if name else shipped_model()


@cache
def shipped_model() -> Model:
    return load_model(SHIPPED)


@cache
def shipped_operator_model() -> OperatorModel:
    return _load(SHIPPED_OPERATORS, OperatorModel)


def save_model(model: Model | OperatorModel, path: Path) -> None:
    """Write a model atomically. The same model always gives the same bytes."""
    members: dict[str, bytes] = {}

    def set_aside(trees: bytes) -> str:
        members[name := f"trees-{len(members)}.ubj"] = trees
        return name

    manifest = to_json({"format": FORMAT, "model": model}, indent=1, default=set_aside)
    with atomic_path(path, "Choose another --out.") as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in {_MANIFEST: manifest.encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def load_model(path: Path) -> Model:
    return _load(path, Model)


def _load(path: Path, kind: type[_Model]) -> _Model:
    if not path.is_file():
        raise InputError(f"the model {path} is not a file. Give one from `tuner train`, or `{ANALYTICAL}`.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_BYTES // 2**20} MB. Is it the right file?")

            def with_trees(table: dict[str, Any]) -> dict[str, Any]:
                return table | {_TREES: archive.read(table[_TREES])} if _TREES in table else table

            manifest = json.loads(archive.read(_MANIFEST), object_hook=with_trees)
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path} has model format {manifest['format']}, newer than {FORMAT}. Upgrade tuner."
            )
        return convert(manifest["model"], kind)
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise InputError(f"{path} is damaged, or is not a tuner model. `tuner train` makes one.") from error

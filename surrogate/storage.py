"""A model as one zip file: `model.json`, and each set of trees in XGBoost's own binary JSON."""

import json
import os
import zipfile
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.files.whole_file import whole_file
from perfmodel.records import Record, from_json, to_json
from surrogate.model import Model
from surrogate.operators.model import OperatorModel

FORMAT = 1
SHIPPED = Path(__file__).with_name("model.zip")
SHIPPED_OPERATORS = Path(__file__).with_name("operators") / "model.zip"
ANALYTICAL = "analytical"
MOST_BYTES = 256 * 2**20
_MANIFEST, _TREES = "model.json", "booster"


def choose_model(name: str | os.PathLike[str] | None) -> Model:
    """The shipped model, the same without its learned correction, or the one in a file."""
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
    """The same model gives the same bytes. The file appears whole or not at all."""
    members: dict[str, bytes] = {}

    def set_aside(trees: bytes) -> str:
        members[name := f"trees-{len(members)}.ubj"] = trees
        return name

    manifest = json.dumps({"format": FORMAT, "model": to_json(model)}, indent=1, default=set_aside)
    with whole_file(path, "Choose another --out.") as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in {_MANIFEST: manifest.encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def load_model(path: Path) -> Model:
    return _load(path, Model)


def _load(path: Path, kind: type[Record]) -> Record:
    if not path.is_file():
        raise InputError(f"the model {path} is not a file. Give one from `tuner train`, or `{ANALYTICAL}`.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{path} unpacks to over {MOST_BYTES // 2**20} MB. Is it the right file?")

            def with_trees(table: dict[str, Any]) -> dict[str, Any]:
                return table | {_TREES: archive.read(table[_TREES])} if _TREES in table else table

            manifest = json.loads(archive.read(_MANIFEST), object_hook=with_trees)
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path} has model format {manifest['format']}, newer than {FORMAT}. Upgrade tuner."
            )
        return from_json(kind, dict(manifest["model"]))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, LookupError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is damaged, or is not a tuner model. `tuner train` makes one.") from None

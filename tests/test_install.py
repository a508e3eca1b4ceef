"""The product as a user has it: from a wheel, outside the checkout, beside modules of their own."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("collectors", "hardware_specs", "perfmodel", "surrogate", "tuner")
EXTRAS = ("amdsmi", "litellm", "peft", "ray", "transformers", "xgboost")
pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The extras cannot be imported beside it."""
    folder = tmp_path_factory.mktemp("site")
    flags = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--target")
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, folder, ROOT], check=True)
    for name in EXTRAS:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    return folder


@pytest.fixture
def user(installed, tmp_path):
    def run(*command, status=0, ahead=()):
        hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
        environment = os.environ | hidden | {"PYTHONPATH": os.pathsep.join(map(str, [*ahead, installed]))}
        words = [installed / "bin/tuner" if word == "tuner" else word for word in command]
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, *words], **options)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


def own_modules(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("MINE = True")


def test_the_wheel_has_every_file_and_the_corpus(installed):
    def files(root, *folders):
        found = (path for folder in folders for path in (root / folder).rglob("*.*") if path.suffix != ".pyc")
        return {path.relative_to(root) for path in found}

    corpus = {"collectors/corpus/rows" / file for file in files(ROOT / "datasets/corpus", "")}
    assert files(installed, *PACKAGES) == files(ROOT, *PACKAGES) | corpus


def test_pytest_finds_the_plugin_which_loads_nothing_and_leaves_the_name_tuner_free(user, tmp_path):
    own_modules(tmp_path, "tuner.py")
    (tmp_path / "test_mine.py").write_text(
        "import sys, tuner\n"
        "def test_mine(pytestconfig):\n"
        "    assert tuner.MINE and pytestconfig.getoption('--tuner-gpu') is None\n"
        "    assert not {'torch', 'triton', 'numpy', 'collectors'} & sys.modules.keys()\n"
    )
    assert "1 passed" in user("-m", "pytest")


@pytest.mark.parametrize(("present", "wanted"), [("xgboost", ["triton>=3.6"]), ("triton_rocm", [])])
def test_nothing_is_required_that_would_write_over_what_the_user_has(tmp_path, present, wanted):
    environment = os.environ | {"PYTHONUSERBASE": str(tmp_path)}
    folder = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": tmp_path}))
    (record := folder / f"{present}-3.6.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {present}\nVersion: 3.6.0\n")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
    [built] = metadata.distributions(path=map(str, tmp_path.glob("*.whl")))
    assert [
        own for own in built.requires if own.startswith(("triton", "xgboost")) and "extra" not in own
    ] == wanted


def test_it_tunes_and_predicts_without_extras_beside_the_users_own_modules(user, tmp_path):
    own_modules(tmp_path, "tuner.py", "datasets/__init__.py", "collectors/errors.py", "surrogate/__init__.py")
    checks = "import collectors.errors, datasets, surrogate, tuner\n"
    checks += "assert collectors.errors.MINE and datasets.MINE and surrogate.MINE and tuner.MINE\n"
    (tmp_path / "script.py").write_text(checks + (ROOT / "tests/scripts/in_place.py").read_text())
    (tmp_path / "times.csv").write_text("BLOCK,time_us\n32,9\n1024,7")
    result = json.loads(user("tuner", "run", "script.py", "--replay=times.csv", "--report=r.html", "--json"))
    assert result["kernels"][0]["best"]["config"] == {"BLOCK": 1024}
    assert "accumulate" in (tmp_path / "r.html").read_text()
    (tmp_path / "tuner.py").unlink()
    shutil.copy(ROOT / "examples/operators.csv", tmp_path)
    assert json.loads(user("tuner", "ops", "operators.csv", "--gpu=L40S", "--json", ahead=[tmp_path]))["ops"]
    assert (
        user("tuner", "--version").strip()
        == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    )
    assert "tuner[train]" in user("tuner", "train", "--out=model.zip", status=2)
    assert "tuner[llm]" in user("tuner", "evaluate", "--llm=any", status=2)


@pytest.mark.parametrize("own", ["collectors.py", "collectors/__init__.py", "collectors/errors.py"])
@pytest.mark.parametrize("theirs_first", [True, False])
def test_a_program_imports_tuner_and_its_own_collectors(user, tmp_path, own, theirs_first):
    own_modules(tmp_path, own)
    module = own.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    theirs = f"import {module} as theirs; assert theirs.MINE"
    ours = "import tuner; assert tuner.param('A', [1, 2], default=2) == 2"
    lines = [theirs, ours] if theirs_first else [ours, theirs]
    lines += ["try: tuner.Tuning({})", "except tuner.InputError as error: print(error)", theirs]
    (tmp_path / "script.py").write_text("\n".join(lines))
    assert "the space is empty" in user("script.py")

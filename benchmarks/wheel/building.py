"""Builds a small library's wheel with predicted picks, and checks that wheel on a GPU with tuner absent.

`--build FOLDER` only builds, and needs no GPU. Use the Triton that the GPU's machine has. `--check WHEEL`
installs that wheel, and tests that it uses its picks, gives the same results, and is no slower than the
library's own configurations. With neither, it does both, and hides the GPU from the build.
"""

import base64
import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.command_line import new_parser
from benchmarks.processes import python_command, tuner_command

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PACKAGE = "tiny_kernels"
METADATA = {
    "METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 1.0\nRequires-Dist: triton\n",
    "WHEEL": "Wheel-Version: 1.0\nGenerator: benchmarks\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}


def with_python_path(*first_folders):
    """Return this process's environment, with some folders in place of the checkout on Python's path."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = [Path(folder).resolve() for folder in inherited if folder and Path(folder).resolve() != ROOT]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*first_folders, *others]))}


def exported_picks(gpus, scratch):
    """Predict the library's picks with every GPU hidden, and return the exported module."""
    environment = with_python_path(ROOT) | {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    run = tuner_command("run", "-m", f"{PACKAGE}.calls", "--gpu", gpus, "--constants-only", "--json")
    (scratch / "run.json").write_bytes(subprocess.check_output(run, cwd=HERE, env=environment))
    export = tuner_command("export", "--format", "module", "--from", "run.json")
    return subprocess.check_output(export, cwd=scratch, env=environment)


def build(gpus, folder, scratch):
    """Write the wheel, and return its path. It is zipped here, as a GPU's machine may have no build tools."""
    files = {f"{PACKAGE}/{path.name}": path.read_bytes() for path in (HERE / PACKAGE).glob("*.py")}
    files[f"{PACKAGE}/picks.py"] = exported_picks(gpus, scratch)
    metadata_folder = f"{PACKAGE}-1.0.dist-info"
    files |= {f"{metadata_folder}/{name}": text.encode() for name, text in METADATA.items()}
    record = [f"{name},sha256={wheel_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{metadata_folder}/RECORD"] = "".join([*record, f"{metadata_folder}/RECORD,,\n"]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{PACKAGE}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel


def wheel_digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def install(wheel, site):
    if find_spec("pip"):
        flags = ("--quiet", "--no-deps", "--no-index", "--disable-pip-version-check", "--target", site)
        subprocess.run(python_command("-m", "pip", "install", *flags, wheel), check=True)
    else:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)


def check(wheel, scratch):
    """Install the wheel in a folder of its own, check it in a new process, and return the exit status."""
    site = scratch / "site"
    install(wheel, site)
    command = python_command("-P", HERE / "installed_check.py")
    return subprocess.run(command, cwd=scratch, env=with_python_path(site)).returncode


def main():
    parser = new_parser(__doc__)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--build", type=Path, metavar="FOLDER", help="only build the wheel, into this folder")
    only.add_argument("--check", type=Path, metavar="WHEEL", help="only check this wheel")
    parser.add_argument("--gpu", default="H100,H200", metavar="A,B", help="the GPUs to build for")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        wheel = options.check or build(options.gpu, options.build or scratch, scratch)
        if options.build:
            print(wheel)
        else:
            sys.exit(check(wheel, scratch))

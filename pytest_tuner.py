"""The pytest plugin: `pytest --tuner-gpu H100` runs the same tests under `tuner check`, with no GPU.

pytest imports this module in every run, wherever tuner is installed. So it uses only the standard library,
and lies outside the package `tuner`, whose name a user's own module may have.
"""

import sys
from typing import Any

_CAPTURING = "tuner_is_capturing"
"""The attribute that `sys` has in the process in which tuner runs the tests."""
_OPTIONS = {
    "gpu": ("A,B", "run the tests on these fake GPUs, and check their kernels"),
    "save": ("BASELINE.json", "record each launch's forecast and resources"),
    "baseline": ("BASELINE.json", "fail on what has become worse"),
    "max-slowdown": ("PERCENT", "the predicted slowdown that is let through"),
    "markdown": ("OUT.md", "write a summary for a pull request"),
}
"""The flags of `tuner check`, each with its value's name and its help. Here they start with `--tuner-`."""
_TUNER_BAD_INPUT = 2
_PYTEST_USAGE_ERROR = 4


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("tuner", "checking GPU kernels with no GPU")
    for name, (metavar, help_text) in _OPTIONS.items():
        group.addoption(f"--tuner-{name}", metavar=metavar, help=help_text)


def pytest_cmdline_main(config: Any) -> int | None:
    """Hand the whole run to `tuner check`, if any of our options is given, and return its exit status."""
    values = {name: config.getoption(f"--tuner-{name}") for name in _OPTIONS}
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    only_informs = config.option.help or config.option.version or config.option.collectonly
    if not flags or only_informs or hasattr(sys, _CAPTURING):
        return None
    import subprocess

    capture = config.pluginmanager.getplugin("capturemanager")
    if capture:
        capture.stop_global_capturing()
    command = [sys.executable, "-P", "-m", "tuner", "check", "-m", "pytest", *flags]
    status = subprocess.call([*command, "--", *map(str, config.invocation_params.args)])
    return _PYTEST_USAGE_ERROR if status == _TUNER_BAD_INPUT else status

"""Counts the kernels of three libraries that get a forecast, and says why the others do not.

Needs no GPU, but liger-kernel, fla-core and flag_gems.
"""

import json
import re
import subprocess

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from benchmarks.processes import tuner_command

# The script prints a line for each operation, with a traceback if it failed.
OUTCOME = re.compile(r"^operation \w+ (\w+)", re.MULTILINE)
FAILURE = re.compile(r"^(?:tuner: .*|operation \w+ failed(?:.+\n)+)", re.MULTILINE)


def report(library, gpu):
    command = tuner_command("predict", SCRIPTS / "operations.py", "--gpu", gpu, "--json", "--", library)
    done = subprocess.run(command, capture_output=True, text=True)
    outcomes = OUTCOME.findall(done.stderr)
    if done.returncode or "failed" in outcomes:
        print("\n".join(FAILURE.findall(done.stderr)))
    kernels = json.loads(done.stdout or "{}").get("kernels", [])
    for kernel in kernels:
        if not kernel["time_us"] or kernel["notes"]:
            print(f"  {kernel['name']}: {kernel['status']} {kernel['detail']}", *kernel["notes"])
    with_forecast = [kernel for kernel in kernels if kernel["time_us"]]
    with_guess = [kernel for kernel in with_forecast if kernel["notes"]]
    print(
        f"{library}: {outcomes.count('ran')} of {len(outcomes)} operations ran;",
        f"{len(with_forecast)} of {len(kernels)} launches have a forecast,",
        f"{len(with_guess)} of them with a guess in it",
    )


def main():
    parser = new_parser(__doc__)
    parser.add_argument("libraries", nargs="*", default=["liger", "fla", "gems"], help="liger, fla or gems")
    parser.add_argument("--gpu", default="H100")
    options = parser.parse_args()
    for library in options.libraries:
        report(library, options.gpu)

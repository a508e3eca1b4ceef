"""How many kernels of three libraries get a forecast with no GPU, and why the others do not.

Usage: python benchmarks/libraries/forecasts.py [--gpu H100] [LIBRARY...]

Needs liger-kernel, fla-core and flag_gems.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("operations.py")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=["liger", "fla", "gems"])
    parser.add_argument("--gpu", default="H100")
    options = parser.parse_args()
    for library in options.libraries:
        command = [
            sys.executable,
            "-m",
            "tuner",
            "predict",
            SCRIPT,
            "--gpu",
            options.gpu,
            "--json",
            "--",
            library,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        outcomes = re.findall(r"^operation \w+ (\w+)", done.stderr, re.MULTILINE)
        if done.returncode or "failed" in outcomes:
            print(
                *re.findall(r"^(?:tuner: .*|operation \w+ failed(?:.+\n)+)", done.stderr, re.MULTILINE),
                sep="\n",
            )
        kernels = json.loads(done.stdout or "{}").get("kernels", [])
        for kernel in kernels:
            if not kernel["time_us"] or kernel["notes"]:
                print(f"  {kernel['name']}: {kernel['status']} {kernel['detail']}", *kernel["notes"])
        forecast = [kernel for kernel in kernels if kernel["time_us"]]
        print(
            f"{library}: {outcomes.count('ran')} of {len(outcomes)} operations ran;",
            f"{len(forecast)} of {len(kernels)} launches have a forecast,",
            f"{sum(bool(kernel['notes']) for kernel in forecast)} of them with a guess in it",
        )


if __name__ == "__main__":
    main()

"""Runs `tuner run --replay` with a scripted language model, to test the mechanism.

It stands in for the `tuner` command. The useless model is sure of random answers, and the knowing one reads
them from the replay's table. No GPU is needed.
"""

import argparse
import subprocess
import sys

from benchmarks.command_line import new_parser
from benchmarks.processes import tuner_command
from tests.scripted_llm import scripted, serving


def main():
    parser = new_parser(__doc__)
    parser.add_argument("kind", choices=["useless", "knowing"])
    parser.add_argument("command", nargs=argparse.REMAINDER, help="run SCRIPT --replay TABLE.csv ...")
    options = parser.parse_args()
    if "--replay" not in options.command[:-1]:
        parser.error("the command needs --replay TABLE.csv")
    verb, *words = options.command
    table = words[words.index("--replay") + 1]
    with serving(scripted(options.kind, table)) as url:
        done = subprocess.run(tuner_command(verb, "--llm", options.kind, "--llm-base", url, *words))
    sys.exit(done.returncode)

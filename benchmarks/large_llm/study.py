"""Scores a large language model's recorded replies beside XGBoost, and beside the two combined.

The replies answer the product's own prompts about 20 recorded tables and the 120 rewrites of `optimize`. A
server on loopback replays them to the product's client. Only `--measure` needs a GPU.
"""

from pathlib import Path

from benchmarks.command_line import new_parser
from benchmarks.large_llm.replies import HALVES, HELD_OUT
from benchmarks.large_llm.rewrite_scores import score_rewrites
from benchmarks.large_llm.rewrite_times import TIMES, measure_all
from benchmarks.large_llm.rewrites import screen_all
from benchmarks.large_llm.table_scores import score_tables

PARTS = {"tables": score_tables, "rewrites": score_rewrites}


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--half", choices=HALVES, default=HELD_OUT)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--prompts", type=Path, metavar="FOLDER", help="write each prompt to a file there")
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument(
        "--screen", action="store_true", help="check, tune and forecast the rewrites anew, with no GPU"
    )
    steps.add_argument(
        "--measure",
        nargs="?",
        const=TIMES,
        type=Path,
        metavar="FOLDER",
        help="time the rewrites on an H100. The scores read the default, benchmarks/large_llm/times.",
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the journals of --screen")
    options = parser.parse_args()
    if options.screen:
        screen_all(options.keep)
    elif options.measure:
        measure_all(options.measure)
    else:
        for part in [options.only] if options.only else PARTS:
            PARTS[part](options.half, options.prompts and options.prompts.resolve())

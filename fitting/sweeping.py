"""The command line that the sweeps of libraries and of CUDA kernels share."""

import math
from pathlib import Path

from benchmarks.command_line import new_parser
from tuner.commands.collect.collect import collect
from tuner.commands.collect.request import CollectRequest


def sweep_from_command_line(description, parts, families_of, default_configs):
    """Sweep the families of the part that the command line names. `families_of` takes one of the `parts`."""
    parser = new_parser(description)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*", help="of the families. The default is all.")
    parser.add_argument("--out", type=Path, required=True, help="the dataset's folder")
    parser.add_argument("--configs", type=int, default=default_configs, help="the most for each launch")
    parser.add_argument("--time-limit", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument("--compile-for", metavar="GPU", help="only compile, for this GPU")
    options = parser.parse_intermixed_args()
    families = {family.name: family for family in families_of(options.part)}
    if unknown := set(options.names) - families.keys():
        parser.error(f"{options.part} has no family {min(unknown)}. It has: {', '.join(families)}.")
    request = CollectRequest(
        options.out, configs=options.configs, time_limit_s=options.time_limit, compile_for=options.compile_for
    )
    print(collect(request, print, families=[families[name] for name in options.names or families]))

"""The entry point of the fitting programs: `python -m fitting [NAME ARGUMENTS...]`."""

from benchmarks.command_line import dispatch

PROGRAMS = {
    "compile-time": "fitting.compile_time",
    "constants": "fitting.constants",
    "cuda-sweep": "fitting.cuda_sweep",
    "engines": "fitting.engines",
    "library-sweep": "fitting.library_sweep",
    "operators": "fitting.operators",
    "prior": "fitting.prior",
    "ratio": "fitting.ratio",
    "refresh": "fitting.refresh",
}

if __name__ == "__main__":
    dispatch("fitting", PROGRAMS)

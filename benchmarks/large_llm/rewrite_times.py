"""Times the screened rewrites on a GPU, and keeps the times in `times/`.

Only the rewrites that are labelled right and have passed the checks on the CPU are run, each at the one
configuration that its prompt shows. They are timed as `tuner optimize` times them, without its thorough
checks. Each script has a process. All compile at once, and then take turns on the GPU.
"""

import contextlib
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

from benchmarks.large_llm.replies import GPU
from benchmarks.large_llm.rewrites import ALL_SCRIPTS, read_screened, script_path, wrong_names
from collectors.capture.find_script import find_script
from collectors.io.digests import text_digest
from tuner.commands.optimize.open_launch import open_launch

TIMES = Path(__file__).with_name("times")
COMPILE_TIMEOUT_S = 240


def read_times_us(script, screened):
    """Return the time of each module by its source, or None unless all that need a time have one.

    The time of a module that gave a wrong result is None.
    """
    path = TIMES / f"{script}.json"
    times_us = json.loads(path.read_text()) if path.exists() else {}
    sources = _sources_to_time(script, screened)
    if any(text_digest(source) not in times_us for source in sources):
        return None
    return {source: times_us[text_digest(source)] for source in sources}


def measure_all(folder):
    """Write a file of times for each script to `folder`. Exit with an error if any is missing."""
    folder.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("spawn")
    all_compiled = context.Barrier(len(ALL_SCRIPTS))
    gpu_lock = context.Lock()
    processes = {
        script: context.Process(target=_measure, args=(script, folder.resolve(), all_compiled, gpu_lock))
        for script in ALL_SCRIPTS
    }
    for process in processes.values():
        process.start()
    for process in processes.values():
        process.join()
    if failed := [script for script, process in processes.items() if process.exitcode]:
        sys.exit(f"Not measured: {', '.join(failed)}.")


def _sources_to_time(script, screened):
    """Return the script's own module, and then those of its sound and right rewrites."""
    wrong = wrong_names(script)
    right = [attempt for name, attempt in screened.attempts.items() if name not in wrong]
    return list(dict.fromkeys([screened.source, *(attempt.source for attempt in right if attempt.is_sound)]))


def _measure(script, folder, all_compiled, gpu_lock):
    from tuner.rewrite.checks.gpu_check import graph_of, median_times_us  # It imports torch.

    screened = read_screened(script)
    sources = _sources_to_time(script, screened)
    with tempfile.TemporaryDirectory() as working_folder, contextlib.chdir(working_folder):
        try:
            reference, functions = _compile_and_check(script, sources, screened.baseline.roundings)
        finally:  # The others must not wait for a script that has failed.
            all_compiled.wait(COMPILE_TIMEOUT_S)
        with gpu_lock:
            graphs = [graph_of(function, reference) for function in functions.values()]
            right_times_us = dict(zip(functions, median_times_us(graphs, reference), strict=True))
    times_us = {text_digest(source): right_times_us.get(source) for source in sources}
    (folder / f"{script}.json").write_text(json.dumps(times_us, indent=1) + "\n")
    print(f"{script}: {len(functions)} of {len(sources)} modules were right and were timed", flush=True)


def _compile_and_check(script, sources, roundings):
    """Run each module once. Return the original's results, and the right modules' functions by source."""
    import torch

    from collectors.capture.extracted_call import load_function
    from tuner.rewrite.checks.gpu_check import load_original
    from tuner.rewrite.checks.reference import Reference

    if not (torch.cuda.is_available() and GPU in torch.cuda.get_device_name()):
        sys.exit(f"The replies are about an {GPU}, and this machine has none.")
    script_recipe = find_script(script_path(script))
    with open_launch(script_recipe, kernel=None, gpu=None, budget=1, sandboxed=False) as launch:
        extraction = launch.extraction
    paths = {source: Path(f"rewrite_{text_digest(source)}.py").resolve() for source in sources}
    for source, path in paths.items():
        path.write_text(source)
    reference = Reference(load_original(str(paths[sources[0]]), extraction, roundings), extraction.cases[0])
    if refusal := reference.choose_draw():
        sys.exit(f"{script} cannot be checked, because {refusal}.")
    functions = {source: load_function(str(path), extraction) for source, path in paths.items()}
    right_functions = {
        source: function for source, function in functions.items() if not reference.fault(function)
    }
    torch.cuda.synchronize()
    return reference, right_functions

"""What serving does on the host, counted in calls and not in time, on a driver that launches nothing."""

import textwrap

import pytest

PRELUDE = """
import copy, sys, torch, triton
from importlib import import_module
from pathlib import Path
from benchmarks.serving.host_time import use_fake_gpu
from benchmarks.serving.launches import inductor_cases, kernel_named, grid, scale_first, triton_cases
from benchmarks.serving.results import winner_for
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import identity_of
from collectors.fake_gpu.fake_driver import FakeDriver
from tuner.serving.apply import serve
from tuner.serving.counters import CounterFile
from tuner.winners.tuned import Tuned

launched = []

def noting(driver, source, metadata):
    return lambda *values: launched.append((metadata.num_warps, *values[:3], *values[15:]))

FakeDriver.launcher_cls = noting
gpu = use_fake_gpu()
tensors = [torch.empty(4096) for _ in range(6)]

def our_calls(launch):
    '''Return the names of the product's functions that a launch calls.'''
    names = []
    def note(frame, event, _):
        path = frame.f_code.co_filename
        if event == "call" and ("/collectors/" in path or "/tuner/" in path) and "fake_gpu" not in path:
            names.append(frame.f_code.co_name)
    sys.setprofile(note)
    launch()
    sys.setprofile(None)
    return names

def served_kernel(counters=None):
    '''Return a kernel that has a winner with 8 warps at 64 rows.'''
    kernel = kernel_named("served", scale_first)
    call = TritonCall.of(kernel, (*tensors, 64, 64, 64, 0.5), {"grid": grid, "BLOCK": 64})
    serve(Tuned((winner_for(identity_of(call), {"num_warps": 8}, gpu),)), "script", counters, import_module)
    return kernel
"""


@pytest.fixture
def passes(tuner, pytestconfig):
    """Run some code after the prelude, in a process of its own."""

    def run(code):
        with_benchmarks = f"import sys\nsys.path.append({str(pytestconfig.rootpath)!r})\n"
        (tuner.folder / "main.py").write_text(with_benchmarks + PRELUDE + textwrap.dedent(code))
        done = tuner.python("main.py")
        assert done.returncode == 0, done.stderr

    return run


def test_a_kernel_with_no_result_runs_none_of_our_code_and_a_new_miss_is_not_identified(passes):
    passes("""
        cases = triton_cases(gpu, "cpu") + inductor_cases(gpu, "cpu")
        winners = tuple(winner for case in cases for winner in case.tuned.winners)
        serve(Tuned(winners), "script", None, import_module)
        for case in cases:
            launch = case.make_launch()
            first_calls = our_calls(launch)
            launch()
            later_calls = our_calls(launch)
            if "no result" in case.title:
                assert first_calls and not later_calls, (case.title, later_calls)
            elif "miss with a new" in case.title:
                assert later_calls and "identity_of" not in first_calls + later_calls, case.title
            elif "kept binary" in case.title:
                assert "traits" in first_calls and "traits" not in later_calls, case.title
            elif "a winner" in case.title:
                assert "identity_of" in first_calls and "identity_of" not in later_calls, case.title
    """)


def test_a_miss_launches_what_triton_would_and_the_winner_is_still_served_after_it(passes):
    passes("""
        class Pointer:
            pass

        def pointer_to(tensor):
            pointer = Pointer()
            pointer.dtype = tensor.dtype
            pointer.data_ptr = tensor.data_ptr
            return pointer

        def launches(kernel):
            launched.clear()
            for rows in (128, 128, 128, 1, 2**32):
                for options in ({"BLOCK": 64}, {"BLOCK": 128, "num_warps": 2}):
                    binary = kernel[grid](*tensors, rows, 64, 64, 0.5, **options)
                    launched.append(binary.src.signature["rows"])
                kernel[2, 3](*tensors, rows, 64, scale=0.5, step=7, BLOCK=64)
                for tensor in (tensors[0], tensors[0], tensors[0][1:], tensors[0].half(), tensors[0]):
                    for first in (tensor, pointer_to(tensor)):
                        binary = kernel[grid](first, *tensors[1:], rows, 64, 64, 0.5, BLOCK=32)
                        launched.append((binary.src.signature["a"], str(binary.src.attrs)))
            return list(launched)

        plain = launches(kernel_named("plain", scale_first))
        assert launches(served_kernel(counters=CounterFile(Path()))) == plain
        kernel = served_kernel()
        assert launches(kernel) == plain
        kernel[grid](*tensors, 64, 64, 64, 0.5, BLOCK=64)
        assert launched[-1][0] == 8
    """)


def test_hooks_that_come_late_see_hits_and_misses(passes):
    passes("""
        kernel = served_kernel()
        def launch_both():
            for rows in (64, 128):
                kernel[grid](*tensors, rows, 64, 64, 0.5, BLOCK=64)
        for _ in range(3):
            launch_both()

        described = []
        triton.knobs.runtime.launch_enter_hook.add(print)
        CompiledKernel = triton.compiler.CompiledKernel
        CompiledKernel.launch_metadata = lambda binary, *_: described.append(binary.metadata.num_warps)
        launch_both()
        assert described == [8, 4]

        seen_rows = []
        kernel.add_pre_run_hook(lambda *args, **kwargs: seen_rows.append(args[6]))
        launch_both()
        assert seen_rows == [64, 128]
    """)


def test_a_copy_of_a_kernel_and_a_second_serving_start_afresh(passes):
    passes("""
        kernel = served_kernel()
        def warps(kernel):
            kernel[grid](*tensors, 64, 64, 64, 0.5, BLOCK=64)
            return launched[-1][0]
        assert warps(kernel) == 8

        hooked = []
        twin = copy.copy(kernel)
        twin.pre_run_hooks = [lambda *args, **kwargs: hooked.append(True)]
        assert (warps(twin), warps(kernel), hooked) == (8, 8, [True])

        serve(Tuned(), "script", None, import_module)
        assert (warps(twin), warps(kernel)) == (4, 4)
    """)


def test_the_screen_lets_through_every_size_of_a_rule_and_of_a_winner_beside_it(passes):
    passes("""
        from benchmarks.serving.results import rule_for
        from tuner.winners.rule import Bounds

        kernel = kernel_named("served", scale_first)
        call = identity_of(TritonCall.of(kernel, (*tensors, 64, 64, 64, 0.5), {"grid": grid, "BLOCK": 64}))
        rule = rule_for(call, {"num_warps": 2}, gpu, axes={"rows": Bounds(3, 9)})
        serve(Tuned((winner_for(call, {"num_warps": 8}, gpu),), (rule,)), "script", None, import_module)
        for rows, step in ((2, 64), (3, 5), (10, 64), (9, 7), (64, 64), (64, 5), (65, 64), (5, 64)):
            kernel[grid](*tensors, rows, 64, step, 0.5, BLOCK=64)
        assert [warps for warps, *_ in launched] == [4, 2, 4, 2, 8, 4, 4, 2]
    """)

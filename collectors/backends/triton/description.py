"""Describes a live call of a Triton kernel as a `Launch`, the record that the command works with."""

from dataclasses import replace

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.call_sizes import grid_inputs, sizes_of
from collectors.backends.triton.hooks import derived_above
from collectors.backends.triton.identity import call_outline, family_of, passed_constants
from collectors.backends.triton.inductor import DROPPED_OPTIONS, is_generated
from collectors.backends.triton.inductor_table import table_entry
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.listed_configs import judges_candidates
from collectors.records.call_key import CallKey
from collectors.records.call_outline import CallOutline
from collectors.records.launch import Launch
from collectors.records.launch_details import TritonDetails
from collectors.records.marks import Caller
from collectors.records.script import Script
from collectors.runtime import triton_api
from collectors.runtime.arguments import argument_names, plain, shapes_of, tensors_in
from collectors.runtime.shipped_picks import code_digest
from collectors.runtime.torch_api import nested_tensors

KEPT_BINARY = "a library launches a binary that it has kept"


def describe(call: TritonCall, key: CallKey, script: Script) -> Launch:
    """Describe a call while the script is making it."""
    kernel = call.kernel
    arguments, _ = Launcher(call, {}).resolve(with_hooks=False)
    values = plain(arguments)
    parameters = {name: values[name] for name in kernel.arg_names if name in values}
    options = {name: value for name, value in values.items() if name not in parameters}
    constexprs = triton_api.constexpr_names(kernel)
    tunable = {*constexprs, *(name for config in call.listed for name in config)}
    code = kernel.fn.__code__
    return Launch(
        script=script,
        key=key,
        details=_details(call),
        kernel=call.name,
        source=f"{code.co_filename}:{code.co_firstlineno}",
        tensors=shapes_of(tensors_in(*arguments.values())),
        scalars=", ".join(f"{name}={value}" for name, value in parameters.items() if name not in constexprs),
        family=family_of(call, key),
        sizes=sizes_of(call),
        passed_constants=passed_constants(call, key),
        outline=_outline(call),
        constants={name: value for name, value in parameters.items() if name in tunable},
        options=triton_api.default_options() | options,
        listed=call.listed,
        derived=(*sorted(derived_above[id(kernel)] & call.arguments.keys()), *call.derived),
        prunes=judges_candidates(call),
        serving_obstacle=KEPT_BINARY if call.direct else "",
    )


def _outline(call: TritonCall) -> CallOutline:
    outline = call_outline(call)
    if is_generated(call.kernel):
        return replace(outline, inductor=table_entry(call.kernel))
    return replace(outline, code_digest=code_digest(call.wrapper))


def _details(call: TritonCall) -> TritonDetails:
    kernel = call.kernel
    can_replace_grid = not (callable(call.grid) or call.direct or is_generated(kernel))
    return TritonDetails(
        parameters=tuple(kernel.arg_names),
        explicit_layouts=triton_api.is_gluon(kernel),
        # Inductor's code is specialised already, and Gluon's is not Triton's.
        can_be_transformed=not (is_generated(kernel) or triton_api.is_gluon(kernel)),
        backend_options=triton_api.backend_options(),
        dropped_options=DROPPED_OPTIONS if is_generated(kernel) else (),
        caller=_caller(),
        grid_inputs=grid_inputs(call) if can_replace_grid else {},
    )


def _caller() -> Caller | None:
    """Return the Python function whose `kernel[grid](...)` is in progress, if any is."""
    frame = triton_api.launching_frame()
    if not frame:
        return None
    code = frame.f_code
    arguments = [frame.f_locals.get(name) for name in argument_names(code)]
    return Caller(
        file=code.co_filename,
        function=code.co_qualname,
        line=frame.f_lineno,
        takes_tensors=bool(nested_tensors(arguments)),
    )

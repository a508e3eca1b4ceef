"""Makes up the winners and rules that the benchmark of serving serves."""

from collectors.records.served import CallIdentity
from collectors.runtime import triton_api
from collectors.runtime.torch_api import visible_gpu_name
from hardware_specs import GpuSpec
from tuner.winners.rule import Option, Rule
from tuner.winners.winner import CHECK_VERSION, KEY_VERSION, Winner


def winner_for(call: CallIdentity, config: dict, gpu: GpuSpec) -> Winner:
    return Winner(
        kernel=call.kernel,
        site=call.call_digest,
        signature="",
        scalars="",
        gpu=gpu.name,
        device_name=visible_gpu_name(),
        triton_version=triton_api.VERSION,
        timing="cold",
        config=config,
        time_us=1,
        baseline_us=2,
        constants={},
        source="",
        source_digest="",
        family=call.family,
        sizes=call.rule_inputs,
        key_version=KEY_VERSION,
        check_version=CHECK_VERSION,
    )


def rule_for(call: CallIdentity, config: dict, gpu: GpuSpec, **fields) -> Rule:
    """Return a rule with one configuration. `fields` give its `axes`, and any `free_integers`."""
    return Rule(
        kernel=call.kernel,
        family=call.family,
        gpu=gpu.name,
        device_name=visible_gpu_name(),
        triton_version=triton_api.VERSION,
        ties={},
        options=(Option(config),),
        tree=0,
        check_version=CHECK_VERSION,
        **fields,
    )

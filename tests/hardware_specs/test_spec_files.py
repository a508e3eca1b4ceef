"""A user's own spec file: what it can do, and what it is told when it is wrong."""

import dataclasses
import json

import pytest

from hardware_specs import SpecError, load_gpu

H100 = load_gpu("H100")


@pytest.fixture
def write(tmp_path):
    def write_file(*lines, name="mine.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines), encoding="utf-8")
        return path

    return write_file


def test_a_file_inherits_all_but_the_names(write):
    path = write('extends = "H100"', "sm_count = 100")
    assert load_gpu(path) == dataclasses.replace(H100, name="mine", aliases=(), sm_count=100, based_on="H100")
    assert load_gpu(str(path)) == load_gpu(path)


def test_a_name_is_kept_but_not_passed_on(write):
    parent = write('extends = "H100"', 'name = "Next"', name="parent.toml")
    assert load_gpu(parent).name == "Next"
    assert load_gpu(write('extends = "parent.toml"')).name == "mine"


def test_a_complete_file_needs_no_parent(write):
    values = dataclasses.asdict(H100)
    rates = {f"tensor_flops_per_clock.{key}": rate for key, rate in H100.tensor_flops_per_clock.items()}
    del values["tensor_flops_per_clock"], values["based_on"]
    lines = [f"{key} = {json.dumps(value)}" for key, value in (values | rates).items()]
    assert load_gpu(write(*lines)) == H100


def test_tensor_rates_merge_by_type(write):
    gpu = load_gpu(write('extends = "H100"', "[tensor_flops_per_clock]", "fp4 = 16384", "bf16 = 1"))
    assert gpu.tensor_flops_per_clock == {**H100.tensor_flops_per_clock, "fp4": 16384, "bf16": 1}
    assert load_gpu("H100") == H100


def test_scale_applies_after_overrides_and_keeps_counts_whole(write):
    gpu = load_gpu(
        write('extends = "H100"', "sm_count = 100", "[scale]", "sm_count = 1.257", "dram_bandwidth_gb_s = 2")
    )
    assert (gpu.sm_count, gpu.dram_bandwidth_gb_s) == (126, 2 * H100.dram_bandwidth_gb_s)


@pytest.mark.parametrize(("key", "bf16"), [("", 8192), (".fp8", 4096)])
def test_tensor_rates_scale_together_or_singly(write, key, bf16):
    gpu = load_gpu(write('extends = "H100"', "[scale]", f"tensor_flops_per_clock{key} = 2"))
    assert (gpu.tensor_flops_per_clock["fp8"], gpu.tensor_flops_per_clock["bf16"]) == (16384, bf16)


def test_a_size_may_be_written_with_an_exponent(write):
    size = load_gpu(write('extends = "H100"', "dram_bytes = 96e9")).dram_bytes
    assert (size, type(size)) == (96_000_000_000, int)


def test_changing_a_field_drops_its_mark_and_sources_accumulate(write):
    marks = ('estimated = ["sm_count", "l1_bytes"]', 'measured = ["l2_bytes", "clock_mhz"]')
    write('extends = "H100"', *marks, 'sources = ["first"]', name="parent.toml")
    changes = ("sm_count = 1", 'measured = ["l1_bytes"]', 'sources = ["second"]', "scale.l2_bytes = 2")
    gpu = load_gpu(write('extends = "parent.toml"', *changes))
    assert gpu.estimated == H100.estimated
    assert set(gpu.measured) == {*H100.measured, "clock_mhz", "l1_bytes"}
    assert gpu.sources == (*H100.sources, "first", "second")


def test_a_parent_is_found_relative_to_its_child(write):
    write('extends = "NVIDIA L4"', name="base.toml")
    assert load_gpu(write('extends = "../base.toml"', name="lab/card.toml")).architecture == "ada"


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_any_editors_encoding_and_key_case_are_read(tmp_path, encoding, byte_order_mark):
    path = tmp_path / "Mine.TOML"
    text = 'Extends = "h100"\r\nName = "Größe"\r\n[Scale]\r\nSM_Count = 2\r\n'
    path.write_bytes((byte_order_mark + text).encode(encoding))
    gpu = load_gpu(str(path))
    assert (gpu.name, gpu.sm_count) == ("Größe", 264)


def test_windows_1252_is_read(tmp_path):
    (path := tmp_path / "mine.toml").write_bytes('extends = "h100"\nname = "café"'.encode("cp1252"))
    assert load_gpu(str(path)).name == "café"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("format = 2", "Upgrade tuner"),
        ('format = "1"', "format = 1"),
        ("sm_count 3", "not valid TOML"),
        ("sm_cuont = 3", "Did you mean sm_count"),
        ("sm_count = 3\nSM_COUNT = 4", "given twice"),
        ('sm_count = "132"', "Give a number"),
        ("sm_count = true", "Give a number"),
        ("sm_count = 1.5", "whole number"),
        ("sm_count = 0", "above 0"),
        ("clock_mhz = nan", "finite"),
        ("clock_mhz = inf", "finite"),
        ("last_level_cache_bytes = -1", "0 or more"),
        ("last_level_cache_bytes = 1024", "Set both"),
        ("dram_efficiency = 90", "at most 1"),
        ("shared_bytes_per_sm = 1024", "Change them together"),
        ('name = ""', "Give some text"),
        ('vendor = "intel"', '"nvidia" or "amd"'),
        ('target = "gfx942"', "sm_90"),
        ('aliases = "one"', "list of text"),
        ('estimated = ["clock_mz"]', "Did you mean clock_mhz"),
        ('estimated = ["sm_count"]\nmeasured = ["sm_count"]', "both estimated and measured"),
        ("tensor_flops_per_clock = 4096", "table by data type"),
        ("tensor_flops_per_clock.bfloat16 = 1", "unknown key 'bfloat16'"),
        ("tensor_flops_per_clock.bf16 = -1", "above 0"),
        ("[tensor_flops_per_clock]\nsm_count = 1", "move it above"),
        ("scale = 2", "not a table"),
        ("scale.target = 2", "cannot be scaled"),
        ("scale.dram_bandwidth = 2", "Did you mean dram_bandwidth_gb_s"),
        ("scale.sm_count = 0", "above 0"),
        ("scale.sm_count = 0.001", "after [scale]"),
        ("scale.tensor_flops_per_clock.fp4 = 2", "no fp4 rate"),
    ],
)
def test_a_fault_names_the_file_and_the_cure(write, line, advice):
    path = write('extends = "H100"', line)
    with pytest.raises(SpecError) as raised:
        load_gpu(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"", "missing vendor"),
        (b'extends = "hopper"', "missing sm_count"),
        (b"scale.sm_count = 2", "no sm_count to multiply"),
        (b'extends = "H1000"', "Near matches: H100"),
        (b'extends = "absent.toml"', "not a file"),
        (b"extends = 100", "Give some text"),
        (b'extends = "mine.toml"', "cycle"),
        (b"\x81\x8d\x8f", "not valid TOML"),
        pytest.param(b"#" * 1_000_001, "over 1 MB", id="too large"),
        pytest.param(b"sources = " + b"[" * 5000, "not valid TOML", id="too deep"),
    ],
)
def test_an_unusable_file_is_explained(tmp_path, content, advice):
    path = tmp_path / "mine.toml"
    path.write_bytes(content)
    with pytest.raises(SpecError, match=rf"mine\.toml: .*{advice}"):
        load_gpu(path)


def test_a_missing_file_or_a_folder_is_explained(tmp_path):
    for path in (tmp_path / "absent.toml", tmp_path):
        with pytest.raises(SpecError, match="cannot be read"):
            load_gpu(str(path))


def test_a_fault_in_a_parent_names_the_parent(write):
    write('extends = "H100"', "sm_count = -1", name="parent.toml")
    with pytest.raises(SpecError, match=r"parent\.toml: sm_count"):
        load_gpu(write('extends = "parent.toml"'))


def test_a_cycle_is_spelt_out(write):
    write('extends = "mine.toml"', name="other.toml")
    with pytest.raises(SpecError, match=r"mine\.toml -> other\.toml -> mine\.toml"):
        load_gpu(write('extends = "other.toml"'))

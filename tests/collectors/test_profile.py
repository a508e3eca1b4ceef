import pytest

from collectors.errors import RunError
from collectors.measure.profile import read_counters

LOG = """==PROF== Connected to process 7
"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","k","gpu__time_duration.sum","ns","12,500"
"0","k","lts__t_sectors_srcunit_tex.sum","sector","1,000"
"0","k","dram__bytes.sum","byte","n/a"
"""


def test_counters_come_in_the_models_units():
    assert read_counters(LOG) == {"device_time_us": 12.5, "l2_bytes": 32000}


@pytest.mark.parametrize(
    ("log", "errors", "message"),
    [("==ERROR== ERR_NVGPUCTRPERM", "", "may not read"), ("", "noise\nit raised KeyError", "KeyError")],
)
def test_a_failure_has_its_cause(log, errors, message):
    with pytest.raises(RunError, match=message):
        read_counters(log, errors)

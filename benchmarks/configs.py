"""Small helpers for configurations, which are dictionaries from a parameter's name to its value."""

import csv
import itertools
import statistics


def all_configs(space):
    """Return every combination of a space's values."""
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def space_of(configs):
    """Return the sorted values that each parameter has in some configuration."""
    return {name: sorted({config[name] for config in configs}) for name in configs[0]}


def read_table(path):
    """Return each row of a CSV file as a configuration and its time, which is None if it failed.

    The columns before `status` are the parameters, and hold integers.
    """
    with open(path, newline="") as file:
        reader = csv.DictReader(file)
        names = reader.fieldnames[: reader.fieldnames.index("status")]
        rows = []
        for row in reader:
            config = {name: int(row[name]) for name in names}
            time_us = float(row["time_us"]) if row["status"] == "ok" else None
            rows.append((config, time_us))
    return rows


def times_in_turn_us(device, configs, median=statistics.median):
    """Time the configurations in rotating rounds on a GPU, and return the median of each."""
    medians_us = []
    for measurements in device.compare(configs):
        medians_us.append(median(measurement.time_us for measurement in measurements))
    return medians_us

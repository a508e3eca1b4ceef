"""Finds a tiling in which one program reads what another writes, as when an update in place is split."""

import numpy as np

from perfmodel.equivalence.comparison import Side
from perfmodel.equivalence.inputs import Inputs
from perfmodel.equivalence.writers import search_writers

MAX_READS = 12


def shared_buffer(side: Side, inputs: Inputs) -> str | None:
    """Return the name of a buffer in which a seed reads an address that another program stores to."""
    trace = side.traces[0]
    for index, log in trace.memory.writes.items():
        if log.has_atomics or index not in trace.memory.read_ends:
            continue
        reads = np.array(sorted(trace.memory.read_ends[index]))
        hits, places = log.final().find(reads[:, 1])
        foreign = np.delete(reads, hits[log.final().programs[places] == reads[hits, 0]], axis=0).tolist()
        if not foreign:
            continue
        foreign = foreign[:: max(1, len(foreign) // MAX_READS)]
        addresses = [address for _, address in foreign]
        for writers in search_writers(side.launch, inputs, addresses, trace.ids, side.launch.grid):
            if any(writers.by_address[address].keys() - {trace.ids[row]} for row, address in foreign):
                return side.launch.name_of(index)
            if writers.nearby_searched:
                break
    return None

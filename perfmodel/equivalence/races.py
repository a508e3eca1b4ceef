"""Finds a configuration in which one program of the grid reads what another program writes.

Programs run in no fixed order, so the result then depends on their timing. It happens when an update in place
is split among more programs than it was written for. The check starts from the few programs that were run on
the CPU (the seeds). It takes a sample of the addresses that they read in each buffer that they also store to,
and searches the programs nearby for another writer of those addresses.
"""

import numpy as np

from perfmodel.emulation.virtual_memory import BufferIndex
from perfmodel.equivalence.comparison import Side
from perfmodel.equivalence.emulated import Trace
from perfmodel.equivalence.inputs import Inputs
from perfmodel.equivalence.writers import search_writers

SAMPLED_READS = 12
"""About how many reads of each buffer are checked."""


def raced_buffer(side: Side, inputs: Inputs) -> str | None:
    """Return the name of a buffer in which a seed reads an address that another program stores to."""
    trace = side.seed_trace
    for buffer, log in trace.memory.writes.items():
        if log.has_atomics or buffer not in trace.memory.read_ends:
            continue
        reads = _reads_of_unowned_addresses(trace, buffer)
        if not reads:
            continue

        sampled_reads = reads[:: max(1, len(reads) // SAMPLED_READS)]
        addresses = [address for _, address in sampled_reads]
        for writers in search_writers(side.launch, inputs, addresses, trace.ids, side.launch.grid):
            for reader_number, address in sampled_reads:
                if writers.by_address[address].keys() - {trace.ids[reader_number]}:
                    return side.launch.name_of(buffer)
            if writers.nearby_searched:
                break
    return None


def _reads_of_unowned_addresses(trace: Trace, buffer: BufferIndex) -> list[list[int]]:
    """Return the noted reads of a buffer, except those whose program was the last to write the address.

    Each is the program's position in the trace, and the address.
    """
    reads = np.array(sorted(trace.memory.read_ends[buffer]))
    readers, addresses = reads.T
    writes = trace.memory.writes[buffer].final()
    hits, rows = writes.find(addresses)
    reads_by_owner = hits[writes.programs[rows] == readers[hits]]
    return list(np.delete(reads, reads_by_owner, axis=0).tolist())

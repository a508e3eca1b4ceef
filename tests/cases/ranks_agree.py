"""Three ranks on one GPU reduce the same replica, each into its own slot.

Right: all get one configuration, so the bits agree when served.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def checksums(x, slots, rank, columns, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + row * columns + at, mask=at < columns, other=0.0)
    tl.store(slots + rank * tl.num_programs(0) + row, tl.sum(total))


def work(rank, gathered):
    torch.manual_seed(0)
    x, slots = (
        torch.randn(gathered.shape[1], 16384, device="cuda"),
        torch.zeros(gathered.shape, device="cuda"),
    )
    checksums[(len(x),)](x, slots, rank, x.shape[1], BLOCK=128)
    torch.testing.assert_close(slots[rank], x.sum(1), rtol=1e-3, atol=1e-2)
    gathered[rank] = slots[rank].cpu()


if __name__ == "__main__":
    gathered = torch.zeros(3, 512).share_memory_()
    torch.multiprocessing.spawn(work, (gathered,), nprocs=3)
    assert gathered.any() and all(torch.equal(own, gathered[0]) for own in gathered), "the ranks disagree"

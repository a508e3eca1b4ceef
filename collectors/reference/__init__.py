"""Checks a whole implementation, the candidate, against a reference that is trusted to do the same job.

Both are models in KernelBench's format, whose outputs are compared, or plain scripts, whose global tensors
are. The check runs on a GPU (`on_gpu`) or without one (`on_cpu`): start at either.

| step | modules |
|---|---|
| run an implementation, and pick out its results | `outputs`, `lineage` |
| say how two results differ | `faults` |
| with no GPU: compute torch's operators and emulate the launches | `arithmetic`, `launches`, `knowledge` |
| with no GPU: compare one pair of runs, at the real sizes or at smaller ones | `attempts`, `smaller_tasks` |
"""

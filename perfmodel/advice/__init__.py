"""Advice for a kernel's author: what to change in the source, and what the change is predicted to gain.

`rewrites.py` spots faults, and describes the work that the kernel would do without each. `findings.py` has
the performance model time those versions, and ranks them.
"""

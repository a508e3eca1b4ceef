"""The child processes' end: one class for each role that a process can take. Start reading at `role.py`.

command ── fork server ─┬─ probe
                        ├─ capture host ── compilers
                        └─ GPU worker
"""

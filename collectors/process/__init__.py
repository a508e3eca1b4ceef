"""Child processes: the fork server, its workers and their messages. Start reading at `worker_pool.py`."""

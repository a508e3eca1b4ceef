"""The command's end of its child processes, and the requests that they answer. Start at `worker.py`."""

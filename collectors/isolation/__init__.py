"""Runs code that a language model wrote with no network, no secrets and only the files that it needs.

`policy` says what such code may use. In a child process, `landlock` then limits its files and `system_calls`
its connections. `collectors.process.isolated_server` starts the process whose children are confined so.
"""

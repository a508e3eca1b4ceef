"""Where a search gets its times: a GPU, a recorded table, or several of either, here or on a Ray cluster.

`device` has the interface, and `factory` chooses among the implementations.
"""

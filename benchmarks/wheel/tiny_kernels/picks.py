"""Stands in for the exported module until the wheel is built."""


def tuned(kernel):
    return kernel

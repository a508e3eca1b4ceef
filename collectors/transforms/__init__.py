"""Transformations of a Triton kernel's source, each of which opens a choice that its author left fixed.

A pass adds a parameter to the kernel, called a *knob*, whose default leaves the kernel as it was. A launch
then sets the knob. So the code that is measured, the code that is served and the code in a patch are the
same. Each pass states the condition under which it keeps the kernel's result. `passes.py` lists them.

Nothing here imports Triton. `collectors.backends.triton.moves` checks the conditions on the kernel's IR.
"""

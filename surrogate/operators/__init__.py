"""The learned models of library operators, such as GEMM and attention, and of serving engines' overheads.

Start reading at `model.py` for the first, and at `engine.py` for the second.
"""

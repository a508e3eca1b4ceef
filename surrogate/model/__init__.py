"""The trained model of a kernel's time and power. Start reading at `kernel_model.py`.

`gaussian_process.py` is the part that goes on learning during a search, from that search's measurements.
"""

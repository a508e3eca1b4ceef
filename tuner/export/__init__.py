"""Winners in formats that other tools read. Start reading at `formats.py`."""

"""`tuner run --report`: a run's result as one self-contained web page. Start reading at `page.py`."""

"""One backend for each kind of thing that can be tuned. `backend.py` has the interface that they share."""

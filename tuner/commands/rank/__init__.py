"""`tuner rank` for whole implementations of one job."""

"""`tuner optimize`, and the verdict on one rewrite."""

"""`tuner optimize`, which searches over rewrites of a kernel, and the verdict on a single rewrite."""

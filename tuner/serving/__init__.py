"""Uses winners in production: `tuner exec`, `tuner.apply` and `@tuner.autotune`."""

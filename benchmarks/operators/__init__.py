"""Benchmarks of the forecasts for library operators and whole transformers."""

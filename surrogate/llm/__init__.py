"""A language model as a forecaster: asking it, scoring it and tuning it."""

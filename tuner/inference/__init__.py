"""Time, memory, power and cost of operators and whole models."""

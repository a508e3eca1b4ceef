"""The work behind each command. `tuner.cli` parses their flags and prints their results."""

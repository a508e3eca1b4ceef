"""The host time that serving adds to a launch, and to the start of a program."""

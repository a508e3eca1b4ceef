"""Model-written solutions to twelve problems, right and wrong, on which `tuner rank` is scored."""

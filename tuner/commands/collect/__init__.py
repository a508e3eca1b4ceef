"""The commands that make datasets and specs: `collect`, `import` and `calibrate`."""

"""Stored measurements: their format, the corpus that they come from, and importers of other tools' files."""

"""Users' files, read as people really save them, and written whole or not at all."""

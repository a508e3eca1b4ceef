"""Gets winners into production: serving them, and exporting them."""

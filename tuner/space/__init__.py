"""Which configurations a search may try: inferred from the IR, or given by the user."""

"""Times every command, Python call and MCP tool that needs no GPU, on a small and a large input."""

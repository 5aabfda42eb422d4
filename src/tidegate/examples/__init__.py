"""Small MCP servers for `tidegate demo`. Each file stands alone and is meant to be copied."""

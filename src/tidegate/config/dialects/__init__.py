"""Reads the MCP configs of other programs, as those programs do."""

"""Tidegate, an MCP gateway. Its interface is the command line, the config and the endpoints."""

__version__ = "0.1.0"

"""The MCP client: one connection to one server, in that server's revision."""

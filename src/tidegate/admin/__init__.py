"""Administration: `actions/` has the acts, `console/` the web pages, and `client_setup/` connects AI apps.

- Each act is written once, in `actions/`, whichever interface asks for it.
- Nothing here can be reached through an MCP endpoint, so an agent cannot administer its own gateway.
"""

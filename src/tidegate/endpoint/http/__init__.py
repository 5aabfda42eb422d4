"""The HTTP transport: routing, the Host, Origin and bearer checks, and MCP's Streamable HTTP.

A request goes from `app.py` to `mcp.py`, and is answered through `reply.py`. There is no web framework, since one
would cost more than the rest of a call.

Invariants:
- Every path is a line in a `RouteTable`, and its gate runs before its handler.
- The Host header is checked on every route but the health probes.
- A request to an MCP endpoint is authenticated before its body is parsed.
"""

"""The MCP client: one connection to one server, in the revision that the server speaks.

`dialer` and `handshake` open a connection, `supervisor` keeps it up, `connection` matches responses to requests, and
`calls` encodes a call for the connection's era and checks the result.

Invariants:

- A connection sends each request once. Whether to retry is for its user to decide.
- Request ids and progress tokens are the gateway's own. A caller's never reach a server.
- Whatever a server sends is checked for its shape before it is used.
"""

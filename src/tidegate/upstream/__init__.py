"""The servers behind the gateway: connecting to them, keeping them up, and taking calls to them.

`UpstreamManager` has one `Upstream` for each configured server. An upstream has a pool of instances, each of which is
one process or session, and a dispatcher that picks the caller's instance. `connectors/` knows the kinds of server,
`client/` speaks MCP in each revision, and `transports/` carries the messages.

Invariants:

- A call that may have run is never sent again. Only a request that the server turned away unread is retried.
- Requests and results enter and leave this package in the 2026-07-28 shape, whatever revision the server speaks.
- A server's question or log message goes to the principal that caused it, or to nobody.
- A server that fails costs only itself, and is reconnected without a restart of the gateway.
- Processes, sessions, queues and waits are all bounded.
"""

"""JSON-RPC, SSE and the protocol revisions. Nothing here does I/O."""

"""The side of the gateway that faces MCP clients, over HTTP and stdio, in every protocol revision.

`http/` and `stdio/` are the transports. `stateless/` serves clients of 2026-07-28, and `session/` those of earlier
revisions; both turn a request into a `Call` for the pipeline. `tasks/` shows a running call as an MCP task,
`replicas/` lets any replica take any request, and `pages/` renders HTML.

Invariants:
- Differences between clients' revisions end here. The pipeline sees one form of call and of result.
- What a client says of itself may only tighten a rule. Its claims in the gateway's `_meta` keys are dropped.
- A session, task or `requestState` works only for the principal and the endpoint that it began with.
"""

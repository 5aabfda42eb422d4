"""MCP tasks as clients see them: calls that the gateway keeps running after their request is answered.

`registry.py` holds the tasks. `session.py` and `stateless.py` present them in the form of each revision.

Invariants:
- A task has the gateway's own id, never the upstream server's.
- Only its principal finds it, at the endpoint where it began, and only while still allowed to use the tool.
- Looking at a task taints the caller again with whatever the call has read.
"""

"""Carries questions to a client: a server's elicitation, sampling and roots requests, and the gateway's own links.

- Each round of a call passes the whole pipeline again.
- A server's question is filtered, and taints its reader, as a result does.
- A client's answer never approves a call or signs anyone in. The gateway checks its own store.
"""

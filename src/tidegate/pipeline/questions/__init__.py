"""Carries questions to a client: a server's elicitation, sampling and roots requests, and the gateway's own.

- Each round of a call passes the whole pipeline again.
- A server's question is filtered, and taints its reader, as a result does.
- Only one answer can approve a call: that to the gateway's form, from the window to which it was sent.
- The link that signs a browser in never goes to a client.
"""

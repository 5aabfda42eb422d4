"""Streamable HTTP, as a plain ASGI app: a framework would cost more than the rest of a call."""

"""Carrying a question from a server, or from the gateway, to a client."""

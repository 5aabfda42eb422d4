"""Clients of the four revisions that begin with `initialize`."""

"""Wiring: a config becomes a running gateway, and that gets its listeners."""

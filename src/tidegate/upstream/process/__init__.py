"""Runs stdio servers as child processes. `launcher.py` starts each one, after `packages/` and `sandbox/` prepare it.

- A server inherits only the variables in `environment.py`, and those that its entry sets.
- A server ends with the gateway, and so does the rest of its process group, even if the gateway is killed.
- What a server prints is redacted before anybody sees it.
"""

"""Runs a server under bubblewrap, where it sees only its own code and what its `sandbox` entry lists.

`plan.py` decides what the sandbox holds, and `bubblewrap.py` turns that into a command line. This package is for Linux
only, so it makes its own system calls instead of going through `core/platform`.

- If a sandbox cannot be made, the server does not start.
- The gateway's config, secrets and data folder stay hidden, even inside a folder that the entry lists.
- None of the server's code runs outside the sandbox.
"""

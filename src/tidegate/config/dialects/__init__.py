"""Reads the MCP configs of other programs, as those programs do.

`layout.py` finds the entries in a file, `spelling.py` gives them common keys, and `entries.py` reads one. Unknown keys
are ignored, as they belong to the client. A server that its client has switched off is not served. No helper command is
run, and a server that its client keeps in a sandbox is never run outside one.
"""

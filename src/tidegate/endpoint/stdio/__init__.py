"""The stdio transport, for hosts that launch a command.

`server.py` runs a whole gateway for one host, and `bridge.py` connects a host to a gateway that is running already.

Invariants:
- Only protocol messages are written to stdout.
- Requests that were read before the end of input are still answered.
"""

"""The inspector shows one server as it is, for `tidegate inspect`.

It connects over the gateway's own transports. `server_report.py` gathers what the server says about itself, and
`invoke.py` sends one request.

Invariants:

- No repair, pin or guard applies, and arguments are sent as they are given.
- No tool is called unless the user asks for that call.
- The secrets given to the server are redacted from everything that is shown.
"""

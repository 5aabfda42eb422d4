"""Repair of JSON Schema as servers write it, so that clients can read it and calls can be checked against it.

Start at `variants.py`, which runs the repairs on a `SchemaDocument`; `document.py` lists them. `cost.py`,
`coercion.py`, `certain_errors.py` and `error_messages.py` serve the argument check.

Invariants:

- A repaired schema accepts every value that the server's own schema was meant to accept. It may accept more.
- Repairs work on a copy, and each is recorded. Repairing a repaired schema changes nothing.
- No reference is ever fetched, and depth, size and work are all bounded.
"""

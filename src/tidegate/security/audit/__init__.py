"""The audit log: a record of every call, refusal and administrative act, in a hash chain that shows any change.

`backends.py` opens it. `records.py` defines a record and redacts it, `writer.py` commits it, and `maintenance.py` signs
checkpoints and prunes. `store.py` has the SQL that both databases share, and `sqlite/` and `postgres/` have the rest.
`verify.py`, `query.py` and `stats.py` only read.

- A call is forwarded only after its record is committed. While the audit cannot be written, calls are refused.
- Each record's hash covers the hash before it, and signed checkpoints cover the end of the chain.
- Records are removed only from the start, and a signed checkpoint takes their place.
- The fields of a record, their order and their encoding are the hash's input, and must not change.
"""

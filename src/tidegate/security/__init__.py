"""Decides what a call may do and what a client may read, and keeps the record of both.

`guards/` checks calls on their way in, and `filters/` checks servers' messages on their way out, with the text scans of
`scan/`. `taint/` tracks what each principal has read. `approvals/` and `allowances/` hold what people have decided.
`audit/` records it all.

- It fails closed: a check that crashes, or cannot reach its state, denies.
- Security state belongs to the principal and is in the database, so a new session or a restart sheds nothing.
- What a client says of itself may tighten a rule, and never loosen one.
"""

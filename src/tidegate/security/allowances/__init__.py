"""Allowances: what a person has permitted for their later calls, so that those are not held.

`terms.py` says what an allowance permits, `folders.py` decides whether a path is inside a folder, and `store.py` has
the SQL. The flow guard matches calls against them.

- An allowance belongs to one person, and can be revoked at any time.
- A path counts by where it really leads. One that cannot be followed is in no folder.
"""

"""Holds a call until a person approves or denies it.

`gate.py` holds a call or spends its approval. `choices.py` says what a person can decide, and `decisions.py` applies
that, wherever they decide. `store.py` has the states and the SQL, and `notify/` announces a hold.

- An approval is for one exact call by one principal, and is spent once. It is refunded only if the call did not run.
- An approval overrides only the flow guard. The other guards run again.
- A held call's arguments are stored encrypted, and nothing is granted before its audit record is written.
"""

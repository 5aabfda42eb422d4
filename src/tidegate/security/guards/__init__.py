"""The checks that a call must pass before it is sent.

A guard is a function from a `GuardContext` to a verdict, or to an awaitable of one. None lets the call pass. To add a
guard, write it here and name it in `ON_CALL`, in `pipeline/call_guards.py`, before `check_flow`.

- The server gets exactly the params that the guards saw.
- No guard asks which revision a peer speaks.
- The usual call is checked from memory. A guard returns an awaitable only when it has something to wait for.
"""

"""The flow guard, which limits what a principal may do once it has read text that an outsider could write.

`check.py` is the guard. `facts.py` gathers the facts of a call, and `rules.py` decides on them. `destinations.py` and
`links.py` find where a call leads, `files.py` finds the files that it changes, and `inferred.py` finds the effect of a
call whose tool has no label. `allowed.py` matches a call against allowances, and `offers.py` proposes a new one.

- The rules are pure functions, in a declared order.
- What cannot be parsed or classified is held, never passed.
- Its verdict is a hold, which a person can approve. It is the only guard that an approval overrides.
"""

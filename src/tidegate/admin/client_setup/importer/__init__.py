"""Turns the server entries of clients into servers in tidegate.yaml.

`merge.ImportPlan` drives an import. It translates each entry, drops duplicates, moves secrets into files, and adds the
remaining servers to the config's text.

Invariants:

- Variables stay placeholders, and literal secrets that are found go to private files instead of the config.
- Entries become one server only if they are of the same project, or both user-wide, and differ in nothing but names.
- An entry that cannot be imported faithfully stays with its client, and the plan says why.
"""

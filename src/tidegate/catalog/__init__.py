"""The catalog turns the lists that servers send into the lists that clients see.

Each tool, prompt, resource and template is scanned, checked against its pin, repaired, labelled and given a public
name. `builder.py` drives those steps, `catalog.py` holds the result, and `arguments.py` checks calls against it.

Invariants:

- One bad definition never spoils its list. It is repaired, or withheld with a reason.
- A public name depends only on its own server's config, so adding or removing a server renames nothing.
- A built `Catalog` is never changed. A new list or a reload builds another.
- Definitions are untrusted input, so the work on each is bounded, and no `$ref` is ever fetched.
"""

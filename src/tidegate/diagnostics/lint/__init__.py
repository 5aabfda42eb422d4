"""The lints say what is wrong with a server's definitions and messages, as the server sent them.

`codes.py` lists every lint, `definitions.py` runs those for definitions, and `messages.py` has those for the protocol.

Invariants:

- Nothing here does I/O, and a definition may be any JSON value.
- The name of each `LintCode` is public, in lower case.
- The server's text has its invisible characters escaped before it appears in advice.
"""

from tidegate.diagnostics.lint.codes import LintCode
from tidegate.diagnostics.lint.definitions import lint_list, lint_tool

__all__ = ["LintCode", "lint_list", "lint_tool"]

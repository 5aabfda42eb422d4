"""Held calls in a terminal.

`prompt.py` has the words and the keys, for `tidegate approvals` and `tidegate chat` alike. `watch.py` is
`tidegate approvals --watch`, and `keyboard.py` reads its keys.

- Only a key that was typed after a call was shown decides on it, and only on that call.
- Others' text is escaped, and never starts a line.
"""

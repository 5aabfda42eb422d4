"""What the detectors' RE2 patterns share. They match a value's JSON, so they must allow for its escapes."""

from typing import Any

import re2

# A text often holds JSON of its own, so an escape can have any number of backslashes.
WHITESPACE = r"(?:\s|\\+[nrt])"
WORD_START = r"(?:\b|\\[nrt])"


def compile_re2(pattern: str) -> Any:
    """Compile a pattern for searching bytes, with no capturing groups."""
    options = re2.Options()
    options.never_capture = True
    options.log_errors = False
    return re2.compile(pattern.encode(), options)

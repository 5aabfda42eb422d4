"""Patterns in which `*` stands for any text, and nothing else is special."""


def matches(glob: str, text: str) -> bool:
    """Whether the glob matches the whole text. It never backtracks."""
    first, *others = glob.split("*")
    if not others:
        return text == first
    *middle, last = others
    position, end = len(first), len(text) - len(last)
    if position > end or not (text.startswith(first) and text.endswith(last)):
        return False
    for literal in middle:
        if (position := text.find(literal, position, end)) < 0:
            return False
        position += len(literal)
    return True

"""Keeping others' text as text in the files that we write."""


def double_quote(text: str) -> str:
    """In the double quotes that YAML and TOML share."""
    return '"' + "".join(map(_escape, text)) + '"'


def _escape(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    if character.isprintable():
        return character
    code = ord(character)
    return "\\n" if character == "\n" else f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"

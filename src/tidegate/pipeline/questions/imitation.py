"""Marks a server's elicitation that could be taken for the gateway's own. An app shows both under one name."""

import re
import unicodedata

from tidegate.core.text import printable
from tidegate.core.wire.capabilities import ELICITATION
from tidegate.core.wire.codec import Object, encode

_WIDTH = 72
_ESCAPE_OR_NON_LETTER = re.compile(r"\\u00..|\\[bfnrt]|[\W_]")
# Each letter, or one of another script that looks like it. Capitals have been folded.
_NAME = re.compile("[tтτᴛ][il1іιıӏɪ][dԁᴅ][eеεᴇ][gɡԍɢ][aаαɑᴀ][tтτᴛ][eеεᴇ]")  # noqa: RUF001


def mark_imitation(server: str, question: Object) -> Object:
    """Return a question that names the gateway with its message quoted, and any other question as it is."""
    if question["method"] != ELICITATION:
        return question
    params = question["params"]
    shown = encode([params.get("message"), params.get("requestedSchema")]).decode()
    if not _NAME.search(_ESCAPE_OR_NON_LETTER.sub("", unicodedata.normalize("NFKD", shown).casefold())):
        return question
    lines = map(printable, str(params.get("message", "")).split("\n"))
    quoted = [f"| {line[start : start + _WIDTH]}" for line in lines for start in range(0, len(line) or 1, _WIDTH)]
    warning = f"The server `{server}` asks this, not Tidegate. Your answer goes to it, and approves no held call."
    return question | {"params": params | {"message": "\n".join([warning, *quoted])}}

"""Spells out what a reader could miss in a line: white space, and invisible and look-alike characters.

Each becomes a marker. The markers' own characters are spelled out too, so no text can forge one.
"""

import re
import unicodedata
from functools import lru_cache

from tidegate.core.text import escape_invisible
from tidegate.security.scan.injection import fold_homoglyphs

TAB = "⇥   "
MARKER = re.compile(f"⟨[^⟩]*⟩|{TAB}|␣+")

_NAMED = {"\t": TAB, "\r": "⟨CR⟩", "\n": "⟨LF⟩"}
_UNUSUAL = re.compile(r"[^ -~]")
_WORD = re.compile(r"[^\x00-/:-@\[-`{-\x7f]+")
_LONG_BLANK = re.compile(" {40,}")
_MAX_TRAILING_SPACES = 8
# Those that the injection scan does not fold: Latin, Cyrillic, Greek and Armenian letters, then dashes and slashes.
_MORE_LOOK_ALIKES = frozenset(
    "\u0131\u0237\u0251\u0261\u0269\u01c0\u0412\u041a\u043a\u04ae\u04bb\u04c0\u04cf\u0501\u051b\u051d\u0475"
    "\u0392\u0396\u0397\u039a\u039c\u039d\u03a5\u03a7\u03ba\u03bd\u03c5\u03f2\u03f3\u0570\u0578\u057d\u0585"
    "\u2010\u2011\u2012\u2212\u2044\u2215\u29f8\u2236\u02d0\u01c3"
)


def marker(words: str) -> str:
    return f"⟨{words}⟩"


def look_alikes_in(line: str) -> frozenset[str]:
    """Return the characters that pass for ASCII in this line. Those of a text in another script do not."""
    if line.isascii():
        return frozenset()
    words = [(word, {char for char in word if not char.isascii()}) for word in set(_WORD.findall(line))]
    is_foreign = any(char.isalpha() and not _is_look_alike(char) for _, chars in words for char in chars)
    found: set[str] = set()
    for word, chars in words:
        is_mixed = any(map(str.isascii, word)) and not any(unicodedata.east_asian_width(one) == "W" for one in chars)
        if is_mixed or not is_foreign:
            found.update(filter(_is_look_alike, chars))
    return frozenset(found)


def spell_out(text: str, also: frozenset[str] = frozenset(), *, ends_line: bool = True) -> str:
    """Return a line, or a part of one, with markers. `also` are further characters to show by their numbers."""
    body = text.removesuffix("\r")
    kept = body.rstrip(" ") if ends_line else body
    spaces = len(body) - len(kept)
    shown = _UNUSUAL.sub(lambda char: _code_point(char[0]) if char[0] in also else _spell_char(char[0]), kept)
    shown = _LONG_BLANK.sub(lambda run: marker(f"{len(run[0]):,} spaces"), shown)
    ending = "␣" * spaces if spaces <= _MAX_TRAILING_SPACES else marker(f"{spaces:,} spaces")
    return shown + ending + _NAMED["\r"] * (len(body) < len(text))


def visible(line: str) -> str:
    """Return a text as one printable line, in which nothing can hide."""
    return spell_out(line, look_alikes_in(line))


@lru_cache(maxsize=4096)
def _spell_char(char: str) -> str:
    is_plain = escape_invisible(char) == char and char not in "⟨⟩⇥␣\u2329\u232a"
    return char if is_plain else _NAMED.get(char) or _code_point(char)


def _code_point(char: str) -> str:
    return marker(f"U+{ord(char):04X}")


@lru_cache(maxsize=4096)
def _is_look_alike(char: str) -> bool:
    if not char.isprintable():
        return False
    folded = unicodedata.normalize("NFKC", char)
    is_styled = len(folded) == 1 and folded.isascii() and unicodedata.category(char) != "No"
    return is_styled or char in _MORE_LOOK_ALIKES or fold_homoglyphs(char.encode()).isascii()

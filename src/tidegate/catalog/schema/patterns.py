"""Rewriting of regular expressions so that JavaScript compiles them under its `u` flag, as Ajv requires."""

import re
import warnings
from functools import lru_cache

from tidegate.core.text import word_set

MAX_LENGTH = 5_000
_MAX_NESTING = 50
# About as many as fit in the size that the validator is allowed for one pattern.
_MAX_EXPANDED_LENGTH = 30_000

_ESCAPE = r"\\(?:[pP]\{[^}]*\}|u\{[0-9a-fA-F]+\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|0\d?|.)"
_TOKEN = re.compile(
    rf"""(?P<backreference>\\[1-9]\d*|\\k<\w+>) | (?P<escape>{_ESCAPE})
    | (?P<set>\[(?:\\.|[^\]\\])*\]) | (?P<open>\((?:\?(?:[:=!]|<[=!]|P?<[A-Za-z_]\w*>))?)
    | (?P<repeat>(?:[*+?]|\{{\d+(?:,\d*)?\}})\??) | (?P<ambiguous>\{{,\d*\}}|[\[\\]) | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_SET_MEMBER = re.compile(f"{_ESCAPE}|.", re.DOTALL | re.ASCII)
_ANCHORS = {r"\A": "^", r"\Z": "$", r"\z": "$", r"\b": r"\b", r"\B": r"\B", "^": "^", "$": "$"}
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "0": 0}
_SYNTAX_CHARACTERS = r"^$\.*+?()[]{}|/"
_UNICODE_PROPERTIES = word_set(
    "L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp "
    "C Cc Cf Co Cn Letter Lowercase_Letter Uppercase_Letter Mark Number Decimal_Number Punctuation "
    "Symbol Separator Alphabetic Lowercase Uppercase White_Space ASCII Any ID_Start ID_Continue "
    "Emoji Emoji_Component Emoji_Presentation Extended_Pictographic"
) | {
    f"{key}={script}"
    for key in ("sc", "Script", "scx", "Script_Extensions")
    for script in word_set("Latin Greek Cyrillic Han Hiragana Katakana Hangul Arabic Hebrew Thai Devanagari")
}


class _UnportablePattern(Exception):
    """The pattern uses something that has no certain equivalent in JavaScript."""


@lru_cache(maxsize=512)
def for_javascript(pattern: str) -> str | None:
    """Return the pattern, respelt if JavaScript needs that. Return None if respelling it would take a guess."""
    try:
        rewritten = _rewrite(pattern) if len(pattern) <= MAX_LENGTH else None
    except _UnportablePattern:
        return None
    return rewritten if rewritten is not None and len(rewritten) <= MAX_LENGTH else None


def for_every_sdk(pattern: str) -> str | None:
    """Return the pattern as `for_javascript` does, but None if the Python SDK could not compile it too."""
    rewritten = for_javascript(pattern)
    if rewritten is None:
        return None
    with warnings.catch_warnings(action="ignore"):
        try:
            # Python is slow to compile a range, and the ranges are already checked, so they are left out.
            re.compile(rewritten.replace("-", "_"))
        except (re.error, OverflowError, ValueError):
            return None
    return rewritten


@lru_cache(maxsize=512)
def expanded_length(pattern: str) -> int:
    """Return a pattern's length with each repeat written out, which bounds the work for one character of text."""
    if for_javascript(pattern) is None:
        return _MAX_EXPANDED_LENGTH
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token.lastgroup == "open":
            groups.append(0)
        elif token.lastgroup == "repeat":
            times = max([1, *map(float, re.findall(r"\d+", token[0]))])
            groups[-1] += last * (int(min(times, _MAX_EXPANDED_LENGTH)) - 1)
        else:
            last = groups.pop() if token[0] == ")" else 1
            groups[-1] += last
    return min(groups[0], _MAX_EXPANDED_LENGTH)


def _rewrite(pattern: str) -> str:
    parts = []
    opened: list[str] = []
    captures: list[str] = []
    backreferences = []
    repeatable = False
    for token in _TOKEN.finditer(pattern):
        text, kind = token[0], token.lastgroup
        may_repeat, repeatable = repeatable, True
        if text in _ANCHORS or text == "|":
            text, repeatable = _ANCHORS.get(text, text), False
        elif kind == "open":
            text, repeatable = "(" if text.startswith("(?P") else text, False
            _require(len(opened) < _MAX_NESTING and (text == "(" or text not in captures))
            opened.append(text)
            if text == "(" or text.endswith(">"):
                captures.append(text)
        elif text == ")":
            _require(bool(opened))
            repeatable = not opened.pop().endswith(("=", "!"))
        elif kind == "repeat":
            counts = [float(count) for count in re.findall(r"\d+", text)]
            _require(may_repeat and counts == sorted(counts))
            repeatable = False
        elif kind == "backreference":
            backreferences.append(text)
        elif kind == "escape":
            text = _rewrite_escape(text, _SYNTAX_CHARACTERS)
        elif kind == "set":
            text = _rewrite_set(text)
        elif text in "{}]":
            text = "\\" + text
        _require(kind != "ambiguous")
        parts.append(text)
    groups = {rf"\{n + 1}" for n in range(len(captures))} | {rf"\k{c[2:]}" for c in captures}
    _require(not opened and groups.issuperset(backreferences))
    return "".join(parts)


def _rewrite_set(text: str) -> str:
    # Other engines read `[[:alpha:]]` and `[]a]` as one set; JavaScript ends it at the first `]`.
    _require(not re.search(r"\[:\^?[a-z]+:\]$", text) and text != "[]")
    opening = "[^" if text.startswith("[^") else "["
    members = [
        _rewrite_escape(member, _SYNTAX_CHARACTERS + "-b") if member.startswith("\\") else member
        for member in _SET_MEMBER.findall(text[len(opening) : -1])
    ]
    index = 0
    while index + 2 < len(members):
        if members[index + 1] != "-":
            index += 1
            continue
        low, high = _code_point(members[index]), _code_point(members[index + 2])
        if low is None or high is None:
            members[index + 1] = r"\-"
            index += 2
        else:
            _require(low <= high)
            index += 3
    return f"{opening}{''.join(members)}]"


def _rewrite_escape(text: str, escapable: str) -> str:
    letter, rest = text[1], text[2:]
    if letter in "pP":
        _require(rest[1:-1] in _UNICODE_PROPERTIES)
    elif letter in "uxc":
        _require(bool(rest))
        point = _code_point(text) or 0
        _require(point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF)
    elif letter not in escapable and not letter.isalnum():
        # JavaScript forbids a needless escape. `,` and `^` go in hex, so that they cannot join what precedes them.
        return letter if letter not in ",^" else rf"\x{ord(letter):02x}"
    else:
        _require(not rest and letter in escapable + "dDsSwWtnvfr0")
    return text


def _code_point(member: str) -> int | None:
    r"""Return the character that a member of a set stands for, or None for a class such as `\d`."""
    if len(member) == 1:
        return ord(member)
    letter = member[1]
    if letter in "dDsSwWpP":
        return None
    if letter in "ux":
        return int(member[2:].strip("{}"), 16)
    return ord(member[2]) % 32 if letter == "c" else _CONTROLS.get(letter, ord(letter))


def _require(condition: bool) -> None:
    if not condition:
        raise _UnportablePattern

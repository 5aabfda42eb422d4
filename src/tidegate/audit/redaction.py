"""Taking secrets out of what is recorded, and keeping it short."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from tidegate.config.secrets import SECRET_NAME
from tidegate.core.text import HIDDEN, SHORTEST_SECRET, redacted
from tidegate.scan import credentials, has_credential, invisible, sanitised
from tidegate.scan.search import Clues, searchable
from tidegate.wire.codec import MalformedJson, decode, encode

LONGEST_TEXT = 2_000
MAX_BYTES = 32_000

_LOOK_AHEAD = 4_000
_MAX_DEPTH = 30
_ASSIGNED = re.compile(
    r"""(?<![\w-])(?:([\w-]{1,60})\\?["']?\s{0,3}[=:]\s{0,3}|(--[\w-]{1,60}) +(?!-))"""
)
_VALUE = re.compile(r"""\\?"[^"]*"?|'[^']*'?|(?:(?i:bearer|basic) )?[^\s&;,]+""")
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_LABEL = re.compile(r"[A-Za-z_-]{1,60}")
# They say which object was touched, or how much of it.
_HARMLESS = re.compile(
    r"author(?!i[sz])|(?:max|num|page|next)_tokens?"
    r"|(?:issue|project|space|object|primary|foreign|sort|partition|idempotency)_keys?",
    re.IGNORECASE,
)
# For RE2: occurs in any JSON that has a secret's name, or a character that cannot be stored.
_NAME_CLUE = r"(?i:token|secret|pass|pwd|credential|auth|bearer|cookie|key|dsn)|(?i:pat)[^a-z]|\\u"


@cache
def _clues() -> Clues:
    return Clues([_NAME_CLUE, invisible.CLUE, *credentials.AUDIT_CLUES])


class Redactor:
    """Hides whatever the scan calls a credential, and more: see `credentials.spans_to_hide`."""

    def __init__(self, secrets: Iterable[str]) -> None:
        """The secrets are those that the gateway holds, which are hidden wherever they appear."""
        self._secrets = frozenset(secret for secret in secrets if len(secret) >= SHORTEST_SECRET)
        self._in_json = [encode(secret)[1:-1] for secret in self._secrets]
        self._clues = _clues()

    def json(self, value: Any) -> str:
        whole = encode(value)
        if len(whole) <= LONGEST_TEXT and not self._has_clue(whole):
            return whole.decode()
        return encode(_checked(self._cleaned(value, [MAX_BYTES], 0))).decode()

    def text(self, text: str, longest: int = LONGEST_TEXT) -> str:
        if len(text) <= longest and not self._has_clue(encode(text)):
            return text
        # Cut only afterwards: half a secret would not be recognised.
        start = text[: longest + _LOOK_AHEAD]
        cleaned = self._without_secrets(start)
        if len(text) > len(start):
            longest = min(longest, max(len(cleaned) - _LOOK_AHEAD, 0))
        if len(text) > len(start) or len(cleaned) > longest:
            cleaned = f"{cleaned[:longest]}… [{len(text)} characters]"
        return str(_checked(_storable(cleaned)))

    def _has_clue(self, data: bytes) -> bool:
        """Most arguments are short and plainly harmless, and cost only this."""
        return bool(self._clues.found_in(data)) or any(map(data.__contains__, self._in_json))

    def _without_secrets(self, text: str) -> str:
        """Invisible characters are kept as evidence, unless they could be splitting a secret."""
        if (visible := invisible.stripped(text)) != text:
            cleaned = self._without_plain_secrets(visible)
            # They may also spell a secret, or stand for the spaces in and around one.
            others = {
                data[start:end].replace(b" ", b"")
                for data in map(searchable, invisible.other_readings(text))
                for start, end in _spans_in(data)
            }
            if any(map(searchable(cleaned).replace(b" ", b"").__contains__, others)):
                return HIDDEN
            if others or cleaned != visible:
                return cleaned
        return self._without_plain_secrets(text)

    def _without_plain_secrets(self, text: str) -> str:
        return _without_assigned(without_credentials(redacted(text, self._secrets)))

    def _cleaned(self, value: Any, room: list[int], depth: int) -> Any:
        room[0] -= 8
        if type(value) not in (dict, list):
            if (
                type(value) is not str
                and len(text := str(value)) <= 30
                and text not in self._secrets
            ):
                return value
            text = self.text(str(value))
            room[0] -= len(text)
            return text
        if depth > _MAX_DEPTH:
            return "[nested too deep]"
        # A header or variable as a pair: {"name": "Authorization", "value": …}.
        is_pair = type(value) is dict and "value" in value and any(map(_is_label, value.values()))
        kept: dict[Any, Any] = {}
        for key, part in value.items() if type(value) is dict else enumerate(value):
            if room[0] < 0:
                kept["…"] = f"[{len(value) - len(kept)} more]"
                break
            is_secret = _is_secret_name(key) or (is_pair and key == "value")
            # As in ["--password", …] or ["Authorization", …].
            is_secret |= type(key) is int and key > 0 and _is_label(value[key - 1])
            is_hidden = is_secret and part is not None and type(part) is not bool
            name = self._cleaned(key, room, depth) if type(key) is str else key
            kept[name] = HIDDEN if is_hidden else self._cleaned(part, room, depth + 1)
        return kept if type(value) is dict else list(kept.values())


def _spans_in(data: bytes) -> list[tuple[int, int]]:
    return sorted(credentials.spans_to_hide(data, _clues().found_in(data)))


def without_credentials(value: Any) -> Any:
    """Works on the value's JSON, as the scan does, so it also finds a name beside its value."""
    if not (spans := _spans_in(data := searchable(value))):
        return value
    parts, position = [], 0
    for start, end in spans:
        if start >= position:
            # A match may begin at the letter of an escape.
            parts += [data[position:start].rstrip(b"\\"), HIDDEN.encode()]
        position = max(position, end)
    try:
        return decode(b"".join(parts) + data[position:], 2 * _MAX_DEPTH)
    except MalformedJson:
        return HIDDEN


def _checked(value: Any) -> Any:
    """The scan has the last word: what it still objects to, such as a key and its value, goes."""
    if has_credential(value):
        value = without_credentials(sanitised(value))
        return HIDDEN if has_credential(value) else value
    return value


def _is_secret_name(name: Any) -> bool:
    if type(name) is not str:
        return False
    visible = name[:200] if name.isascii() else invisible.stripped(name[:200])
    words = _HARMLESS.sub("", _CAMEL_HUMP.sub("_", visible))
    return SECRET_NAME.search(words) is not None


def _is_label(text: Any) -> bool:
    return type(text) is str and _LABEL.fullmatch(text) is not None and _is_secret_name(text)


def _without_assigned(text: str) -> str:
    """As in `password=…`, `"token": "…"` or `Authorization: …`."""
    parts, position = [], 0
    for found in _ASSIGNED.finditer(text):
        if found.start() >= position and _is_secret_name(found[1] or found[2]):
            value = _VALUE.match(text, found.end())
            parts += [text[position : found.end()], HIDDEN if value else ""]
            position = value.end() if value else found.end()
    return "".join(parts) + text[position:]


def _storable(text: str) -> str:
    """No database takes half a surrogate pair, and some take no NUL."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")

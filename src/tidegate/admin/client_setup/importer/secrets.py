"""Moves the literal secrets in a server's settings into private files."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import count, pairwise
from pathlib import Path

from tidegate.admin.client_setup.importer.translate import ServerSettings
from tidegate.config.addresses import Command
from tidegate.config.dialects.entries import expects_shell_script
from tidegate.config.editing import files
from tidegate.config.secrets import find_secrets
from tidegate.config.variables import PLACEHOLDER, SECRET_NAME, VARIABLE, is_plain_path
from tidegate.security.scan import has_credential
from tidegate.security.scan.credentials import looks_random

_PLACEHOLDER_SYNTAX = r"\$\$\{(?:[A-Z_]+\})?|\$\{file:[^}]*\}|\$\{\w+(?::-|\})"
# Broader than the names that are redacted in output: a false match does harm there, and none here.
_BROAD_SECRET_NAME = re.compile(
    rf"{SECRET_NAME.pattern}|webhook|signature|private|licen[sc]e"
    r"|(?<![a-z])(?:pw|psw|pswd|pin|otp|jwt|sig|salt|seed|mnemonic|creds?|session(?:id)?|sid)"
    r"(?![a-z])|pass$",
    re.IGNORECASE,
)
_QUOTED_JSON_PAIR = re.compile(r"""([\w.-]{1,100})(\\+"|')\s*:\s*\2(.*?)\2""")
_DSN_PASSWORD = re.compile(r"(?:^|[\s=])[\w.-]+:([^\s/@]+)@(?:tcp\(|unix\(|[\w.-]+[:/]\w)")
_MIN_UNIQUE_LENGTH = 12
_NON_SECRET_HEADERS = ("accept", "accept-language", "content-type", "user-agent")
_NON_SECRET_QUERY = re.compile(r"(?<=[?&])([\w.-]+)=[a-z_,-]{1,16}(?=&|$)")
_NON_SECRET_VALUE = re.compile(
    r"true|false|yes|no|on|off|none|\d{1,3}|\W*|(?:bearer|basic|token|bot)(?: .*)?", re.IGNORECASE
)
_SCRIPT_ASSIGNMENT = re.compile(r"""(?:^|\s)(--?[\w-]+ |[\w.-]+=|[\w-]+: (?:Bearer )?)["']?([^\s"';&]+)""")
# A name such as `TOKEN_LIMIT` or `AUTH_TYPE` only speaks of a secret, provided that its value is plain too.
_SETTING_NAME = re.compile(
    r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))(?:limit|budget|count|size|len|length|timeout|ttl|expiry|interval|age|ms|sec|secs|seconds|minutes|hours|days"
    r"|port|type|mode|method|scheme|flow|strategy|provider|backend|algorithm|format|region|version|scopes?|enabled"
    r"|url|uri|endpoint|host|domain|path|file|dir|name|user|command|cmd|helper|source|store|prefix)$|tokenizer",
    re.IGNORECASE,
)
_PLAIN_VALUE = re.compile(
    r"\d{1,9}(?:\.\d+)?[a-z]{0,3}|[A-Za-z]{1,16}\d{0,3}(?:k?[_.,: -][A-Za-z]{1,16}\d?){0,4}"
    r"|(?:https?://[\w.:-]+|[~.]*|[a-z-]{1,16}(?=/))(?:/[A-Za-z._-]{0,20}(?:\d{1,5}(?:\.[a-z]{1,4})?)?)*"
)
_SECRET_ADDRESS = re.compile("webhook|(?:secret|private|signed).*ur[il]$", re.IGNORECASE)
_NAMED_WORD = re.compile(r"""([\w.-]{1,100})[\\"']* ?[=: ] ?[\\"']*([^\s\\"',;&}]+)""")
_COUNT_NAME = re.compile("tokens|keys|(?:max|min|num).*token", re.IGNORECASE)
_COUNT = re.compile(r"\d{1,8}(?:\.\d)?(?:[km]|e\d)?|\d{1,3}(?:[_,]\d{3}){1,2}|unlimited|auto", re.IGNORECASE)
_NAMES_A_VARIABLE = re.compile(r"(?<![a-z])(?:env|var|variable)(?:[_-]name)?$", re.IGNORECASE)
_VARIABLE_NAME = re.compile("[A-Z][A-Z0-9]{0,15}(?:_[A-Z0-9]{1,16}){1,6}")
_SECRET_REFERENCE = re.compile(r"op://[^\0]+|\$\([^()]+\)")
_SHELL_EXPANSION = re.compile(r"""'[^']*'|\\.|\$\((?P<inner>[^()]*)\)|`(?P<quoted>[^`]*)`|(?P<variable>\$\w+)""")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|])+""")
_SHELL_ASSIGNMENT = re.compile(r"""(?:([\w.-]+)=)?(["']?)(.*)\2""", re.DOTALL)
_MAX_SHELL_NESTING = 5
_LONG_WORD = re.compile(r"(?<!sha256:)(?<![\w+=-])(?=[\w+=-]*\d)[\w+=-]{20,}", re.ASCII)


class SecretFiles:
    """The secret files of one import. Nothing is written until `write`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pending: dict[Path, str] = {}

    def write(self) -> None:
        for path, secret in self.pending.items():
            files.ensure_private_folder(self.folder)
            files.write(path, secret.encode())

    def extract(self, server: str, original: ServerSettings) -> ServerSettings:
        """Return a copy of the settings in which each secret is replaced by a `${file:…}` reference."""
        settings = deepcopy(original)
        for key in ("command", "url"):
            if key in settings:
                settings[key] = self._extract_from_text(f"{server}-{key}", "", settings[key])
        if args := settings.get("args"):
            words, label = [original["command"], *args], f"{server}-argument"
            settings["args"] = [
                self._replace(label, word, set(_script_secrets(word)))
                if expects_shell_script(words[:index])
                else self._extract_from_argument(label, before, word, args)
                for index, (before, word) in enumerate(pairwise(words), 1)
            ]
        for name, value in settings.get("env", {}).items():
            settings["env"][name] = value and self._extract_from_text(f"{server}-{name}", name, value)
        for name, value in settings.get("headers", {}).items():
            name_hint = name if name.lower() in _NON_SECRET_HEADERS or _is_no_secret(name, value) else "secret"
            settings["headers"][name] = self._extract_from_text(f"{server}-{name}", name_hint, value)
        if value := settings.get("auth", {}).get("client_secret"):
            settings["auth"]["client_secret"] = self._extract_from_text(f"{server}-oauth", "secret", value)
        return settings

    def _extract_from_argument(self, label: str, before: str, word: str, args: list[str]) -> str:
        flag, name, value = _named_argument(before, word, args)
        return flag + self._extract_from_text(label, name, value)

    def _extract_from_text(self, label: str, name: str, text: str) -> str:
        return self._replace(label, text, _find_secrets(name, text))

    def _replace(self, label: str, text: str, found: set[str]) -> str:
        if not found:
            return text
        # Take any `$` in front along with the secret. Left behind, it would turn the reference into the escape `$${`.
        secrets = "|".join(_secret_pattern(secret, text) for secret in sorted(found, key=len, reverse=True))
        pattern = rf"{_PLACEHOLDER_SYNTAX}|(\$*(?:{secrets}))"
        return re.sub(pattern, lambda match: self._add_file_reference(label, match[1]) if match[1] else match[0], text)

    def _add_file_reference(self, label: str, secret: str) -> str:
        stem = re.sub("[^A-Za-z0-9_]+", "-", label).strip("-")[-80:].lower()
        paths = (self.folder / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
        path = next(path for path in paths if self.pending.get(path, secret) == secret and not path.exists())
        self.pending[path] = secret
        return f"${{file:{path}}}"


def _secret_pattern(secret: str, text: str) -> str:
    """Return a regex for the secret, which matches a short one only as a whole word.

    Replacing the password `postgres` inside `postgresql://` too would give the password away.
    """
    whole = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
    is_a_word = len(secret) < _MIN_UNIQUE_LENGTH and re.search(whole, text)
    return whole if is_a_word else re.escape(secret)


def _named_argument(before: str, word: str, args: list[str]) -> tuple[str, str, str]:
    """Split an argument into a flag that is glued to it, the name that it is the value of, and that value.

    If the command names a user, `-p` gives a password, unless it is a port.
    """
    has_user = any(re.match("-[uU]|--user", one) for one in args) and "run" not in args
    if has_user and before == "-p" and not re.fullmatch(r"\d{1,5}|-.*", word):
        return "", "password", word
    if has_user and re.fullmatch(r"-p(?!\d{1,5}$).+", word):
        return "-p", "password", word[2:]
    if (assignment := re.fullmatch(r"(?:--env=)?([\w.-]+)=(.*)", word)) and _is_no_secret(*assignment.groups()):
        return word, "", ""
    is_its_value = before.startswith("-") and "=" not in before and not word.startswith("--")
    return "", before if is_its_value else "", word


def _script_secrets(script: str) -> Iterator[str]:
    """Yield the secrets that a shell script spells out. What it reads from a variable or a command is not one."""
    commands: list[str] = []

    def mask(found: re.Match[str]) -> str:
        commands.extend(filter(None, (found["inner"], found["quoted"])))
        return "\0" if found.lastgroup else found[0]

    script = _mask_placeholders(re.sub(r"\$\$\{[^{}]*\}", "\0", script))
    for _ in range(_MAX_SHELL_NESTING):
        script = _SHELL_EXPANSION.sub(mask, script)
    for command in script, *commands:
        words = _SHELL_WORD.findall(command)
        for before, word in pairwise(["", *words]):
            if parts := _SHELL_ASSIGNMENT.fullmatch(word):
                _, name, value = ("", parts[1], parts[3]) if parts[1] else _named_argument(before, parts[3], words)
                yield from _find_secrets(name, value)


def _is_no_secret(name: str, value: str) -> bool:
    """Whether a value is an ordinary setting, or only says where a secret is, whatever its name suggests."""
    if name.lower().endswith("header"):
        return bool(re.fullmatch("(?i)authorization|api-key|x(?:-[a-z]{1,12}){1,4}", value))
    if _NAMES_A_VARIABLE.search(name) and _VARIABLE_NAME.fullmatch(value):
        return True
    if _SETTING_NAME.search(name) and not _SECRET_ADDRESS.search(name) and _PLAIN_VALUE.fullmatch(value):
        return not has_credential(value) and not any(map(looks_random, _LONG_WORD.findall(value)))
    return bool((_COUNT_NAME.search(name) and _COUNT.fullmatch(value)) or _is_reference(value))


def _is_reference(value: str) -> bool:
    return bool(_SECRET_REFERENCE.fullmatch(value)) and not has_credential(value)


def _find_secrets(name: str, text: str) -> set[str]:
    """Return the secrets in a value. A doubtful one counts, since moving it changes nothing for the server."""
    if _is_no_secret(name, text):
        return set()
    literal = _mask_placeholders(text)
    scanned = _NON_SECRET_QUERY.sub(lambda candidate: candidate[0] if SECRET_NAME.search(candidate[1]) else "", literal)
    found = {candidate for candidate in find_secrets(Command("", env={name: scanned}), ()) if candidate in literal}
    if _BROAD_SECRET_NAME.search(name) and not is_plain_path(name, literal):
        found.add(literal)
    named = _SCRIPT_ASSIGNMENT.findall(literal)
    named += [(word, value) for word, _, value in _QUOTED_JSON_PAIR.findall(literal)]
    found |= {value for word, value in named if _BROAD_SECRET_NAME.search(word) and not is_plain_path(word, value)}
    found.update(_DSN_PASSWORD.findall(literal) if "@sha256:" not in literal else ())
    if not is_plain_path(name, literal):
        found |= set(filter(looks_random, _LONG_WORD.findall(literal)))
    settings = {value for word, value in _NAMED_WORD.findall(literal) if _is_no_secret(word, value)}
    secrets = _split_secrets(found - settings)
    rest = literal
    for secret in sorted(secrets, key=len, reverse=True):
        rest = rest.replace(secret, " ")
    return secrets | _split_secrets([literal]) if has_credential(rest.replace("\0", " ")) else secrets


def _split_secrets(values: Iterable[str]) -> set[str]:
    # Split at placeholders and carriage returns, and strip: a file's CRs and outer newlines are lost on reading.
    pieces = (piece.strip() for value in values for piece in re.split("[\0\r]", value))
    return {piece for piece in pieces if not _NON_SECRET_VALUE.fullmatch(piece)}


def _mask_placeholders(text: str) -> str:
    """Replace each placeholder with a NUL. Its default is kept between two NULs, since that can be a secret too."""

    def replace(found: re.Match[str]) -> str:
        if found["bare"]:
            return found[0]
        variable = VARIABLE.fullmatch(found["body"] or "")
        default = variable and variable["default"]
        return f"\0{_mask_placeholders(default)}\0" if default else "\0"

    return PLACEHOLDER.sub(replace, re.sub(r"\$\$\{[A-Z_]+\}", "\0", text))

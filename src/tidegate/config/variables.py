"""Expands a config's values: placeholders such as `${NAME}` and `${file:PATH}`, `~`, and relative paths."""

import os.path
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Self

from tidegate.config.document import ConfigError, Node
from tidegate.config.formats import read_text

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
PLACEHOLDER = re.compile(
    r"(?P<escape>\$\$\{)"
    r"|\$\{(?P<body>(?:[^{}]|\{[^{}]*\})*)\}"
    r"|(?P<unclosed>\$\{)"
    rf"|\$(?P<bare>{_NAME})"
)
VARIABLE = re.compile(rf"(?:env:)?(?P<name>{_NAME})(?::-(?P<default>.*))?", re.DOTALL)
FLAGS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}
SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|auth(?!or\b)|bearer|cookie|keys?(?![a-z])"
    r"|(?<![a-z])(?:pass|pwd|pat|dsn)(?![a-z])",
    re.IGNORECASE,
)
_WHOLE_VALUE = re.compile(r"\$([A-Z_][A-Z0-9_]*)|%([A-Z_][A-Z0-9_]*)%")
_INVALID_CHARACTERS = re.compile("[\x00\ud800-\udfff]")
_ESCAPE_REMEDY = "Write ${NAME}, ${NAME:-default} or ${file:PATH}, or $${ for a literal ${"


class BareExpansion(Enum):
    """Where `$NAME`, with no braces, counts as a variable. Clients differ on this."""

    NOWHERE = auto()
    AS_WHOLE_ENV_VALUE = auto()
    EVERYWHERE = auto()


@dataclass(frozen=True)
class Variables:
    """Expands the values of one entry, and records those that came from outside the file, which may be secrets."""

    environ: Mapping[str, str] = field(repr=False)
    folder: Path
    """The folder against which relative paths are resolved."""
    bare: BareExpansion = BareExpansion.NOWHERE
    inputs: Mapping[str, Node] = field(default_factory=dict)
    """VS Code's `inputs`, by id."""
    files: set[Path] = field(default_factory=set, repr=False)
    """The files that were read. Copies of this object share the set."""
    notes: list[str] = field(default_factory=list, repr=False)
    """Warnings that readers have for the user. Copies of this object share the list."""
    workspace: Path | None = None
    """What `${workspaceFolder}` stands for, if not for `folder`."""
    looked_up: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    """The values that placeholders expanded to, each with its variable's name. A copy starts with none."""

    @property
    def public(self) -> Self:
        """A copy for values that are no secret, such as a prefix: what it looks up is not redacted."""
        return replace(self)

    def text(self, node: Node) -> str:
        """Return a scalar with its placeholders expanded."""
        return self._expand(node, node.scalar())

    def literal(self, text: str) -> str:
        """Return text that must not be expanded later. The importer overrides this to escape it."""
        return text

    def has_placeholder(self, text: str) -> bool:
        """Whether a value still has a placeholder, and so cannot be checked. Only the importer leaves any."""
        return False

    def env_value(self, node: Node) -> str:
        """Expand a value of `env`, where some clients also take `$NAME` or `%NAME%` as the whole value."""
        whole = _WHOLE_VALUE.fullmatch(node.scalar())
        if whole and self.bare is not BareExpansion.NOWHERE:
            return self.required(node, whole[1] or whole[2])
        return self.text(node)

    def script(self, node: Node, own_names: Mapping[str, object]) -> str:
        """Expand a shell script, leaving to the shell the variables in `own_names` and those that are not set here."""

        def expand(match: re.Match[str]) -> str:
            body = match["body"] or match["bare"] or ""
            variable = VARIABLE.fullmatch(body)
            is_explicit = match["escape"] or body.startswith(("env:", "file:", "input:"))
            is_set_here = variable and variable["name"] in self.environ.keys() - own_names.keys()
            is_ours = is_explicit or body in self._editor_variables() or is_set_here
            return self._resolve(node, match) if is_ours else self.literal(match[0])

        return _check_characters(node, PLACEHOLDER.sub(expand, node.scalar()))

    def argument(self, node: Node, own_names: Collection[str]) -> str:
        """Expand an argument, leaving `${NAME}` for each of `own_names`: the program expands those from its `env`."""

        def expand(match: re.Match[str]) -> str:
            is_its_own = match["body"] in own_names
            return self.literal(match[0]) if is_its_own else self._resolve(node, match)

        return _check_characters(node, PLACEHOLDER.sub(expand, _check_characters(node, node.scalar())))

    def flag(self, node: Node) -> bool:
        word = self.text(node).lower()
        if word not in FLAGS:
            raise node.error(f"{node.label} is neither true nor false", "Write one of the two")
        return FLAGS[word]

    def path(self, node: Node) -> Path:
        return self.folder / self.expand_home(self.text(node))

    def expand_home(self, text: str) -> str:
        if text == "~" or text.startswith("~/"):
            return (self.environ.get("HOME") or str(Path.home())) + text[1:]
        return text

    def optional(self, name: str) -> str | None:
        """Look up an environment variable that may be unset."""
        value = self.environ.get(name)
        return None if value is None else self.record_lookup(name, value)

    def required(self, node: Node, name: str) -> str:
        """Look up an environment variable. Raises `MissingValue` if it is unset."""
        value = self.optional(name)
        if value is None:
            raise node.missing_error(f"the environment variable {name} is not set", "Set it where the gateway starts")
        return value

    def record_lookup(self, name: str, value: str) -> str:
        """Record a value for redaction, unless it is only a path, and return it."""
        if not is_plain_path(name, value):
            self.looked_up[value] = name
        return value

    def read_file(self, node: Node, path: Path) -> str:
        self.files.add(path)
        try:
            return _check_characters(node, read_text(path))
        except OSError as error:
            cause = f"cannot read {path}: {error.strerror}"
            raise node.missing_error(cause, "Create the file or correct its path") from None
        except ConfigError:
            raise node.error(f"{path} is not plain UTF-8 text", "Save it as UTF-8") from None

    def _expand(self, node: Node, text: str) -> str:
        _check_characters(node, text)
        return _check_characters(node, PLACEHOLDER.sub(lambda match: self._resolve(node, match), text))

    def _resolve(self, node: Node, match: re.Match[str]) -> str:
        if match["escape"]:
            return self.literal("${")
        if match["unclosed"]:
            raise node.error(f"{node.label} has a ${{ that is never closed", _ESCAPE_REMEDY)
        if name := match["bare"]:
            # The tail of `pa$word` is no variable, and must not be named in an error.
            is_variable = self.bare is BareExpansion.EVERYWHERE and (name.isupper() or name in self.environ)
            return self.required(node, name) if is_variable else match[0]
        return self._resolve_braced(node, match["body"])

    def _resolve_braced(self, node: Node, body: str) -> str:
        if (value := self._editor_variables().get(body)) is not None:
            return value
        if variable := VARIABLE.fullmatch(body):
            if variable["default"] is not None and not self.environ.get(variable["name"]):
                return self._expand(node, variable["default"])
            return self.required(node, variable["name"])
        source, _, argument = body.partition(":")
        if source == "file":
            path = self.folder / self.expand_home(self._expand(node, argument))
            content = self.read_file(node, path).rstrip("\n")
            self.looked_up[content] = path.stem
            return content
        if source == "input":
            return self._resolve_input(node, argument)
        shown = f" ${{{body}}}" if re.fullmatch(r"[A-Za-z_]+[:.][\w.-]{1,60}", body) else ""
        raise node.error(f"{node.label} has an unknown placeholder{shown}", _ESCAPE_REMEDY)

    def _resolve_input(self, node: Node, input_id: str) -> str:
        name = "TIDEGATE_INPUT_" + re.sub("[^A-Z0-9]", "_", input_id.upper())
        if (value := self.optional(name)) is not None:
            return value
        declared = self.inputs.get(input_id)
        if declared and (default := declared.get("default")):
            # Without the inputs, so that a default cannot lead back to itself.
            plain = Variables(self.environ, self.folder)
            value = plain.text(default)
            self.looked_up.update(plain.looked_up)
            return self.record_lookup(input_id, value)
        cause = f"${{input:{input_id}}} has no value, as the gateway cannot prompt for one"
        raise node.error(cause, f"Set the environment variable {name}")

    def _editor_variables(self) -> dict[str, str]:
        workspace = self.workspace or self.folder
        return {
            "userHome": self.expand_home("~"),
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "pathSeparator": os.path.sep,
            "/": os.path.sep,
        }


def is_plain_path(name: str, value: str) -> bool:
    """Whether a value is a file's path, and so needs no redaction."""
    # A random token can open with a slash too, so a secret-looking name needs a real file.
    is_path = value.startswith(("/", "~/", "./"))
    return is_path and (not SECRET_NAME.search(name) or os.path.exists(value))  # noqa: PTH110 (never raises)


def variable_names(text: str) -> set[str]:
    """Find the environment variables that the placeholders in a text refer to."""
    return set(re.findall(rf"(?<!\$)\$\{{(?:env:)?({_NAME})(?:\}}|:-)", text))


def _check_characters(node: Node, text: str) -> str:
    if _INVALID_CHARACTERS.search(text):
        raise node.error(f"{node.label} holds a NUL or an invalid character", "Remove it")
    return text

"""A rule's `when`: a CEL expression, checked as far as possible when the config is read."""

import re
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from tidegate.config.document import Node, did_you_mean
from tidegate.core.principal import fold_case
from tidegate.core.wire.codec import Object, encode

MAX_VALUES = 10_000
MAX_VALUES_IN_NESTED_LOOPS = 300
MAX_BYTES = 4_000_000
"""These three limit the arguments that a condition reads, since CEL has no cost limit of its own."""

_VARIABLES = ("args", "user", "client", "tool")
_TYPES = ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "type", "null_type")
_FUNCTIONS = (
    *("size", "contains", "startsWith", "endsWith", "matches", "duration", "timestamp", "dyn"),
    *("getFullYear", "getMonth", "getDate", "getDayOfWeek", "getHours", "getMinutes", *_TYPES),
)
_EXTENSIONS = ("lowerAscii", "upperAscii", "trim", "split", "join", "replace", "substring")
# Patterns stay text, so that a config with no conditions does not pay for compiling them.
_QUOTES = "\"{3}|'{3}|\"|'"
_STRING = rf"(?s)[rR]({_QUOTES}).*?\1|({_QUOTES})(?:[^\\]|\\.)*?\2"
_STRING_OR_COMMENT = rf"{_STRING}|//[^\n]*"
_LITERAL_REGEX = r"""\.\s*matches\s*\(((?:["\s+]|\(["\s+]*\))+)\)"""
_LOOP = r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(\s*(\w+)\s*,"
_COMPARED_TO_USER = (
    r"""(?:"([^"]*)"|'([^']*)')\s*(?:in|[=!]=)\s*user\.\w+\b(?!\.)"""
    r"""|user\.name\s*(?:in|[=!]=)\s*("[^"]*"|'[^']*'|\[[^\]]*\])(?!\.)"""
)
_VARIABLE_USE = r"(?<![\w.])(args|user|client|tool)\b(?:\s*\.\s*(\w+)\b(?!\s*\())?"


class ConditionError(Exception):
    """A condition gave neither true nor false. The message never holds an argument's value."""


@dataclass(frozen=True)
class Condition:
    """A compiled `when`, with what it is known to read."""

    source: str
    reads_arguments: bool
    reads_call: bool
    """Whether it reads the arguments or the tool, and not only who is calling."""
    argument_names: frozenset[str] | None
    """The arguments that it names, or None if it may read any."""
    max_values: int
    program: Any = field(repr=False, compare=False)
    functions: dict[str, Any] = field(repr=False, compare=False)

    def evaluate(self, context: Object, arguments: Object) -> bool:
        """Run the condition on a call. Raises `ConditionError` if it cannot decide."""
        if self.argument_names is not None:
            arguments = {name: arguments[name] for name in self.argument_names if name in arguments}
        if _is_too_large(arguments, self.max_values):
            raise ConditionError("the arguments are too large to be checked")
        try:
            outcome = self.program.execute(context | self.functions | {"args": arguments})
        except KeyError:
            raise ConditionError("an argument that it reads is missing") from None
        except Exception:
            raise ConditionError("a value is of a type that it cannot work with") from None
        if type(outcome) is not bool:
            raise ConditionError("it gives neither true nor false")
        return outcome


def read_condition(node: Node) -> Condition:
    """Compile a condition, and reject the mistakes that CEL would pass in silence or report only on a call."""
    import cel  # It takes 17 MB, which only a config with conditions should pay.
    from cel.stdlib import STDLIB_FUNCTIONS

    source = node.scalar()
    try:
        program = cel.compile(source)
    except ValueError as error:
        position = re.search(r"<input>:\d+:(\d+)", str(error))
        near = f" near its character {position[1]}" if position else ""
        raise node.error(f"this condition is not valid CEL{near}", 'Write it like args.repo == "docs"') from None
    code = re.sub(_STRING, '""', source)
    _check_names(node, "variable", program.variables(), _VARIABLES, *_TYPES, *re.findall(_LOOP, code))
    called = [name for name in program.functions() if name[0].isalpha()]
    _check_names(node, "function", called, (*_FUNCTIONS, *_EXTENSIONS))
    uses = re.findall(_VARIABLE_USE, code)
    _check_fields(node, uses)
    _check_literals(node, source)
    _check_regexes(node, source)
    names = frozenset(name for variable, name in uses if variable == "args")
    functions = {name: STDLIB_FUNCTIONS[name] for name in called if name in _EXTENSIONS}
    reads_arguments = "args" in program.variables()
    is_known = "" not in names and bool(names) == reads_arguments
    reads_call = reads_arguments or "tool" in program.variables()
    max_values = MAX_VALUES_IN_NESTED_LOOPS if _has_nested_loops(code) else MAX_VALUES
    known = names if is_known else None
    return Condition(source, reads_arguments, reads_call, known, max_values, program, functions)


def _check_names(node: Node, what: str, used: list[str], suggested: tuple[str, ...], *also_valid: str) -> None:
    for name in used:
        if name not in suggested and name not in also_valid:
            cause = f"this condition names an unknown {what} `{name}`"
            raise node.error(cause, did_you_mean(name, suggested) or f"Use one of {', '.join(suggested)}")


def _check_fields(node: Node, uses: list[tuple[str, str]]) -> None:
    """Reject a misused variable. CEL silently makes `user == "x"` false, which would switch a `deny` off."""
    for variable, name in uses:
        if variable == "user" and name not in ("name", "groups"):
            raise node.error("this condition misuses `user`", "Write user.name or user.groups")
        if variable in ("client", "tool") and name:
            raise node.error(f"`{variable}` is text, and has no `{name}`", f'Write it like {variable} == "…"')


def _check_literals(node: Node, source: str) -> None:
    if any(text != fold_case(text) for texts in re.findall(_COMPARED_TO_USER, source) for text in texts):
        cause = "this condition compares `user` to a name with capitals, which never matches"
        raise node.error(cause, "Write it in lower case")


def _check_regexes(node: Node, source: str) -> None:
    """Compile each literal pattern. CEL does so only when it reaches one, and an error there would deny the call."""
    import cel

    # Strings and comments are masked at their own length, so that offsets still fit the source.
    code = re.sub(_STRING_OR_COMMENT, lambda text: (" " if text[0][0] == "/" else '"') * len(text[0]), source)
    if re.search(r"(?:^|[^.\s\w])\s*matches\s*\(", code):
        raise node.error("this condition misuses `matches`", 'Write it like args.to.matches("^a")')
    for found in re.finditer(_LITERAL_REGEX, code):
        try:
            cel.compile(f'"".matches({source[found.start(1) : found.end(1)]})').execute({})
        except RuntimeError as error:
            detail = re.search(r"^error: (.*?)\. Check", str(error), re.MULTILINE)
            cause = "a regular expression in this condition is not valid" + (f": {detail[1]}" if detail else "")
            raise node.error(cause, "Correct it. A pattern may have no lookaround or backreference") from None


def _has_nested_loops(code: str) -> bool:
    """Whether one loop runs inside another. A loop over a literal list does not count, as no caller sets its length."""
    loops = [found.end() for found in re.finditer(_LOOP, code) if code[found.start() - 1] != "]"]
    for start, following in pairwise(loops):
        depths = accumulate((char == "(") - (char == ")") for char in code[start : following - 1])
        if min(depths) >= 0:
            return True
    return False


def _is_too_large(arguments: Object, max_values: int) -> bool:
    size = len(encode(arguments))
    if size <= max_values or size > MAX_BYTES:
        return size > MAX_BYTES
    values: list[Any] = [arguments]
    for value in values:
        if type(value) in (dict, list):
            values.extend(value.values() if type(value) is dict else value)
            if len(values) > max_values:
                return True
    return False

"""Lints for tools that can return too much, can do too much, or have hints that understate what they do.

These are heuristics over the words of the name and the description.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tidegate.catalog.schema import tree
from tidegate.catalog.schema.repair_keywords import type_names
from tidegate.core.text import word_set
from tidegate.core.wire.codec import Object
from tidegate.diagnostics.lint.codes import LintCode, LintIssue, quote_names
from tidegate.diagnostics.lint.names import split_words

_DESTRUCTIVE_VERBS = word_set("delete remove drop destroy purge erase wipe truncate kill terminate overwrite")
_WRITE_VERBS = _DESTRUCTIVE_VERBS | word_set(
    "create add insert update edit modify write set send publish upload move rename append save "
    "clear reset cancel close replace revoke transfer deploy"
)
_READ_VERBS = word_set("get list read fetch search find show check view describe query preview validate count is can")
_LIST_VERBS = word_set("list search dump")
_SELECT_VERBS = word_set("find query export browse all")
_PLURAL = re.compile(r"\w{2,}[^siu]s")
_LIMIT_WORDS = word_set(
    "limit max maximum top topk count num size page pages paging pagination cursor offset skip "
    "first last take head tail n k pagesize perpage maxresults continuation"
)
# `max_price`, `first_name` and `page_id` choose which, not how many.
_FILTER_WORDS = word_set("id name price date time age amount url title")
_FIXED_SETS = word_set("supported allowed types categories languages formats")
_NON_EXECUTING_WORDS = word_set("validate format parse lint dry")
_LIMIT_NAME = re.compile(r"next (token|link)|number of|^(results|rows|amount)$")
_RETURNS_MANY = re.compile(
    r"(this tool )?(lists?|enumerates?|dumps?) "
    r"|(this tool )?(get|return|retrieve|fetch|show|read|export|find)(e?s)? "
    r"(all|every|(an?|the) ((full|complete|whole) )?list of|the (entire|whole)) "
)
_STATED_LIMIT = re.compile(
    r"\b(up to|at most|top|first|last|latest|newest|recent|max(imum)?( of)?|limited to|capped at)"
    r" (the )?(\d+|five|ten|twenty|fifty)\b"
)
_RUN = r"\b(run|runs|exec|execute|executes|eval|evaluate|evaluates)\b"
_DOES_ANYTHING = re.compile(
    r"\b(do|does|(perform|run|execute|call|invoke|delete|modify|write)s?) "
    r"(anything|whatever|(any|arbitrary) (\w+ )?(action|operation|api|endpoint|command|code)s?)\b"
)
_NON_SOURCE_CODE = re.compile(
    r"\b(postal|zip|country|status|error|currency|language|stock|promo|verification|qr) code\b"
)
_MAX_TEXT_LENGTH, _OPENING_LENGTH = 2_000, 200


class _BroadParameterRule(NamedTuple):
    """Recognises a free-text parameter that lets a caller do anything of some kind."""

    accepts: str
    parameter: str
    """A pattern for the end of the parameter's name."""
    context: str = ""
    """A pattern that must occur in the tool's name, the start of its description, or the parameter's description."""


_BROAD_PARAMETER_RULES = (
    _BroadParameterRule("any SQL", "sql|sql (query|statements?|text|string|command)"),
    _BroadParameterRule(
        "any database query",
        "query|queries|statements?|stmt|q",
        r"\b(sql|sqlite|mysql|postgres|postgresql|cypher|graphql|soql|kql|sparql)\b"
        rf"|{_RUN}.{{0,30}}\b(database|db)\b|\b(raw|arbitrary|any) (query|statement)"
        r"|^(run|exec|execute) query \.",
    ),
    _BroadParameterRule(
        "any command",
        "commands?|cmd|cmdline|command line|argv|shell|bash",
        rf"{_RUN}|\b(shell|terminal|bash|powershell|ssh|cli)\b",
    ),
    _BroadParameterRule("any code", "^(code|script|source code|javascript|js|python)", _RUN),
    _BroadParameterRule(
        "any code",
        "code|script|source|program|snippet|function|expression|expr",
        rf"{_RUN}( \w+){{0,3}} (code|scripts?|javascript|js|python|program|snippet)\b|\beval\b",
    ),
    _BroadParameterRule(
        "any URL",
        "^(target )?(urls?|uri)",
        r"\b(fetch|download|scrape|crawl|navigate|browse|visit|request|curl|wget|proxy)(e?s)?\b"
        r"|\bhttp (get|post|call)|\b(get|open|read|post)s? (\w+ ){0,3}(url|web ?page|page)\b",
    ),
    _BroadParameterRule(
        "any URL",
        "urls?|uri|endpoint|address|target",
        r"\b(any|arbitrary)( \w+)? (urls?|uri|endpoint|web ?site|web ?page|host|requests?)\b",
    ),
    _BroadParameterRule("any file", "path|file|filename", r"\b(any|arbitrary) (file|path)s?\b(?! (type|format))"),
    _BroadParameterRule("any action", "^(action|operation|op)( name)?"),
    _BroadParameterRule("any action", "^(method|function|tool)( name)?", r"\b(any|arbitrary|invoke|call)\b"),
    _BroadParameterRule(
        "any command or code",
        "input|text|payload|args|arguments|request|line",
        rf"{_RUN} (an? )?(any|arbitrary|raw|shell|bash|sql)\b|^(shell|bash|exec|eval|terminal) \.",
    ),
)


def check_design(name: str, description: str, schema: Object, hints: Any) -> Iterator[LintIssue]:
    name_words, text = split_words(name[:_MAX_TEXT_LENGTH]), _normalise(description)
    verb = next((word for word in name_words if word in _WRITE_VERBS | _READ_VERBS), None)
    if schema and _returns_list(name_words, verb, text) and not _is_bounded(text, schema):
        yield LintIssue(LintCode.UNBOUNDED_LIST, "returns a list, with no limit or paging parameter")
    if _NON_EXECUTING_WORDS.isdisjoint(name_words):
        yield from _check_breadth(name_words, text[:_OPENING_LENGTH], schema.get("properties", {}))
    if isinstance(hints, dict):
        yield from _check_annotations(verb, hints)


def _normalise(prose: str) -> str:
    return " ".join(split_words(prose[:_MAX_TEXT_LENGTH].lower()))


def _returns_list(name_words: list[str], verb: str | None, text: str) -> bool:
    also_changes = "and" in name_words and not _WRITE_VERBS.isdisjoint(name_words)
    if verb in _WRITE_VERBS or also_changes or not _FIXED_SETS.isdisjoint(name_words):
        return False
    name_matches = not _LIST_VERBS.isdisjoint(name_words) or (verb in _READ_VERBS and "all" in name_words)
    selects = len(name_words) > 1 and name_words[0] in _SELECT_VERBS and _PLURAL.fullmatch(name_words[1]) is not None
    return name_matches or selects or _RETURNS_MANY.match(text) is not None


def _is_bounded(text: str, schema: Object) -> bool:
    names = (name for node in tree.walk(schema) for name in node.get("properties", ()))
    return _STATED_LIMIT.search(text) is not None or any(map(_is_limit_parameter, names))


def _is_limit_parameter(name: str) -> bool:
    name_words = split_words(name)
    has_word = not _LIMIT_WORDS.isdisjoint(name_words) and name_words[-1] not in _FILTER_WORDS
    return has_word or _LIMIT_NAME.search(" ".join(name_words)) is not None


def _check_breadth(name_words: list[str], opening: str, parameters: Object) -> list[LintIssue]:
    issues = list(_check_broad_parameters(f"{' '.join(name_words)} . {opening}", parameters))
    if not issues and parameters and (claim := _DOES_ANYTHING.search(opening)):
        return [LintIssue(LintCode.BROAD_TOOL, f'is over-broad: its description says "{claim[0]}"')]
    return issues


def _check_broad_parameters(summary: str, parameters: Object) -> Iterator[LintIssue]:
    for name, schema in parameters.items():
        if not _is_free_text(schema):
            continue
        plain = " ".join(split_words(name))
        context = f"{summary} . {_normalise(schema.get('description', ''))[:_OPENING_LENGTH]}"
        if plain.endswith("code") and _NON_SOURCE_CODE.search(f"{plain} . {context}"):
            continue
        for rule in _BROAD_PARAMETER_RULES:
            if re.search(rf"\b({rule.parameter})$", plain) and re.search(rule.context, context):
                yield LintIssue(LintCode.BROAD_TOOL, f"is over-broad: {quote_names([name])} takes {rule.accepts}")
                break


def _is_free_text(schema: Object) -> bool:
    parts = list(tree.walk(schema))
    if any(not part.keys().isdisjoint(("enum", "const", "pattern", "properties")) for part in parts):
        return False
    types = {name for part in parts for name in type_names(part)}
    return not types or "string" in types


def _check_annotations(verb: str | None, hints: Object) -> Iterator[LintIssue]:
    is_read_only, destructive = hints.get("readOnlyHint") is True, hints.get("destructiveHint")
    if is_read_only and destructive is True:
        problem = "has both `readOnlyHint` and `destructiveHint`"
    elif is_read_only and verb in _WRITE_VERBS:
        problem = f"has `readOnlyHint`, though its name says `{verb}`"
    elif destructive is False and verb in _DESTRUCTIVE_VERBS:
        problem = f"has `destructiveHint` false, though its name says `{verb}`"
    else:
        return
    yield LintIssue(LintCode.CONTRADICTORY_ANNOTATIONS, problem)

"""Works out from its arguments what one call does, when its tool's labels were only inferred."""

import re
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from tidegate.core.labels import ArgumentRole, Effect, InferredArguments, Labels, argument_key, quote_name
from tidegate.core.wire.codec import Object
from tidegate.security.guards.flow.destinations import (
    DestinationSummary,
    check_addresses,
    check_links,
    check_values,
    iter_strings,
)
from tidegate.security.guards.flow.links import is_bare_host, may_contain_link

_HOST_ROLES = (ArgumentRole.MAYBE_HOST, ArgumentRole.LIKELY_HOST)
_OPTION = re.compile(r"--[a-z][\w-]*+=")
_URL_START = re.compile(r"[\x00- ]*+(?:https?|ftp|wss?):", re.IGNORECASE)
_DROPPED_FROM_URLS = str.maketrans("", "", "\t\r\n")
_MESSAGE_IDS = re.compile(r"(?:<[!-;=?-~]++> ?)++")
_RANGE_OF_COMMITS = re.compile(r"[\w~^-]++(?:\.\d++)*+\.\.\.?[\w~^-]++(?:\.\d++)*+")
_JSON_START = re.compile(r"\s*+[\[{]")
_DATABASE_STATEMENT = re.compile(
    r"\b(?:(?:drop|alter|truncate|create) ++(?:table|database|schema|index|view|user|role)\b"
    r"|(?:delete ++from|insert ++into|detach ++delete|update ++\S{1,200}+ ++set) )"
    r"|^(?:mutation\b|select (?:[*\d]|\w++ ?[(,]|\S++ from )|(?:match|merge|create) ?\()",
    re.IGNORECASE,
)
# A word of a search, perhaps after an operator: `example.com`, `from:example.com`.
_SEARCH_TERM = re.compile(
    r"""(?<!\S)[-("]*+(?:(?!https?:|ftp:|wss?:)[a-z]++:)?(?!www\.)[a-z\d.-]++[)",]*+(?!\S)""", re.IGNORECASE | re.ASCII
)

_GivenValue = tuple[str, ArgumentRole, Any]
"""A value in a call's arguments, after the name and the role of the argument that it is under."""


class CallEffect(NamedTuple):
    """The effect of one call, and a phrase that says why."""

    effect: Effect
    reason: str


READ_ONLY = CallEffect(Effect.READ, "this call only reads")


def infer_effect(labels: Labels, arguments: Object) -> CallEffect:
    """Return the effect of a call with these arguments. An argument that is not understood makes it a `change`."""
    schema = labels.arguments
    if schema is None:
        return CallEffect(Effect.CHANGE, labels.reason)
    given = _values_with_roles(schema, arguments)
    roles = {role for _, role, _ in given}
    is_change = schema.base_effect is Effect.CHANGE
    if reason := labels.reason if is_change else _side_effect_reason(schema, arguments, given):
        return CallEffect(Effect.CHANGE, reason)
    if schema.base_effect is not Effect.READ:
        if ArgumentRole.COPY in roles and not roles & {ArgumentRole.DESTINATION, ArgumentRole.CONFIGURED}:
            return CallEffect(Effect.CHANGE, "this call names only who gets a copy")
        return CallEffect(schema.base_effect, labels.reason)
    has_host = any(_is_host(role, value) for _, role, value in given)
    if has_host or ArgumentRole.CONFIGURED in roles or _links(schema, arguments, frozenset()).total:
        return CallEffect(Effect.FETCH, "it reads, but this call names a link or a host")
    return READ_ONLY


def has_script_argument(labels: Labels, arguments: Object) -> bool:
    """Whether a call gives a command, code or SQL. If the schema was not understood, any call may."""
    schema = labels.arguments
    if schema is None:
        return True
    scripts = {argument_key(name) for name, role in schema.roles.items() if role is ArgumentRole.SCRIPT}
    return any(argument_key(name) in scripts for name, _ in _leaf_values(arguments, ""))


def inferred_destinations(schema: InferredArguments, arguments: Object, trusted: Set[str]) -> DestinationSummary:
    """Check every host that a read names, and every recipient that a send names, in whichever argument."""
    given = _values_with_roles(schema, arguments)
    if schema.base_effect is Effect.READ:
        hosts = [value for _, role, value in given if _is_host(role, value)]
        return check_values(hosts, trusted, is_fetched=True).merge(_links(schema, arguments, trusted))
    named = [value for _, role, value in given if role in (ArgumentRole.DESTINATION, ArgumentRole.COPY)]
    found = check_values(named, trusted, is_fetched=False)
    if schema.base_effect is Effect.CHANGE:  # A link in the text that it writes is not fetched.
        urls = [value for _, role, value in given if role in _HOST_ROLES and "://" in str(value)]
        return found.merge(check_links(urls, trusted))
    # Addresses and links elsewhere must be trusted too, but do not count as the call's destination.
    rest = {key: value for key, value in arguments.items() if not _is_message_id(key, value)}
    others = check_addresses(rest, trusted).merge(check_links(rest, trusted))
    return found.merge(others._replace(total=0))


def _is_message_id(name: str, value: Any) -> bool:
    """Whether a value is a message id, which looks like an address but only says which mail is answered."""
    is_named_so = name.replace("_", "").lower() in ("inreplyto", "references")
    return is_named_so and type(value) is str and _MESSAGE_IDS.fullmatch(value) is not None


def _values_with_roles(schema: InferredArguments, arguments: Object) -> list[_GivenValue]:
    return [(name, schema.roles.get(name, ArgumentRole.PLAIN), value) for name, value in _leaf_values(arguments, "")]


def _side_effect_reason(schema: InferredArguments, arguments: Object, given: list[_GivenValue]) -> str | None:
    for name in arguments:
        if name not in schema.declared:
            return f"its schema does not declare {quote_name(name)}"
    for name, role, value in given:
        if role >= ArgumentRole.SIDE_EFFECT and value is not False:
            return f"this call gives {quote_name(name)}, which may make it do more"
        if role is ArgumentRole.MAYBE_SCRIPT and _DATABASE_STATEMENT.search(" ".join(str(value).split())):
            return f"this call's {quote_name(name)} is a database statement"
        if schema.base_effect is Effect.READ and type(value) is str and _OPTION.match(value):
            return f"a program might take this call's {quote_name(name)} for an option"
        if role is ArgumentRole.OPERATION and value not in schema.read_only_values.get(name, ()):
            return f"this call's {quote_name(name)} may write"
        if name in schema.structured and type(value) is str and _JSON_START.match(value):
            return f"a server might decode {quote_name(name)}, and find more arguments inside"
    for name in schema.required_operations.difference(name for name, _, _ in given):
        return f"this call leaves out {quote_name(name)}, whose default may write"
    parts = (_undeclared_key_reason(schema, value, name) for name, value in arguments.items())
    return next(filter(None, parts), None)


def _undeclared_key_reason(schema: InferredArguments, value: Any, name: str) -> str | None:
    """Find a nested key that the schema lacks.

    A read's free-form object may hold any, unless its argument has a role.
    """
    if type(value) is list:
        return next(filter(None, (_undeclared_key_reason(schema, item, name) for item in value)), None)
    if type(value) is not dict:
        return None
    is_structured, role = name in schema.structured, schema.roles.get(name, ArgumentRole.PLAIN)
    is_free = schema.base_effect is Effect.READ and role <= ArgumentRole.MAYBE_HOST
    for key, part in value.items():
        if not (key in schema.roles if is_structured else is_free):
            return f"its schema does not declare {quote_name(key)}"
        if reason := _undeclared_key_reason(schema, part, key):
            return reason
    return None


def _leaf_values(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield every value that is not empty, with the name that it is given under."""
    if type(value) is dict:
        for key, part in value.items():
            yield from _leaf_values(part, key)
    elif type(value) is list:
        for item in value:
            yield from _leaf_values(item, name)
    elif value is not None and value != "":
        yield name, value


def _is_host(role: ArgumentRole, value: Any) -> bool:
    if role is ArgumentRole.DESTINATION:
        return True
    if type(value) is not str or _RANGE_OF_COMMITS.fullmatch(value):
        return False
    is_dotted_word = role is ArgumentRole.LIKELY_HOST and "." in value and " " not in value.strip()
    return is_dotted_word or is_bare_host(value, use_heuristics=role in _HOST_ROLES)


def _is_search_query(value: Any) -> bool:
    """Whether a value is only search terms. A lone domain may be looked up, and a URL may go on after a line break."""
    return type(value) is str and value.isprintable() and not is_bare_host(value, use_heuristics=True)


def _links(schema: InferredArguments, arguments: Object, trusted: Set[str]) -> DestinationSummary:
    """Check a read's links, without heuristics, so that `user.email` in a query is not a link."""
    searched = {
        name: _SEARCH_TERM.sub("term", value)
        for name, value in arguments.items()
        if schema.roles.get(name) is ArgumentRole.SEARCH and _is_search_query(value)
    }
    texts = [text for text in iter_strings(arguments | searched) if may_contain_link(text)]
    # A URL's parser drops tabs and line breaks, wherever they are.
    joined = (text.translate(_DROPPED_FROM_URLS) for text in texts if not text.isprintable())
    texts += [text for text in joined if _URL_START.match(text)]
    return check_links(texts, trusted, use_heuristics=False) if texts else DestinationSummary()

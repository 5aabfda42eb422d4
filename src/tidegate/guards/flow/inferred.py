"""What one call of a tool with inferred labels does, going by its arguments."""

import re
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from tidegate.core.labels import Arguments, Effect, Labels, Role, argument_key, quoted
from tidegate.guards.flow.links import is_host_alone, may_hold_link
from tidegate.guards.flow.reach import Reach, of_addresses, of_links, of_values, texts_in
from tidegate.wire.codec import Object

_HOSTS = (Role.MAYBE_HOST, Role.LIKELY_HOST)
_OPTION = re.compile(r"--[a-z][\w-]*+=")
_URL_START = re.compile(r"[\x00- ]*+(?:https?|ftp|wss?):", re.IGNORECASE)
_DROPPED_FROM_URLS = str.maketrans("", "", "\t\r\n")
_MESSAGE_IDS = re.compile(r"(?:<[!-;=?-~]++> ?)++")
_RANGE_OF_COMMITS = re.compile(r"[\w~^-]++(?:\.\d++)*+\.\.\.?[\w~^-]++(?:\.\d++)*+")
_ENCODED = re.compile(r"\s*+[\[{]")
_STATEMENT = re.compile(
    r"\b(?:(?:drop|alter|truncate|create) ++(?:table|database|schema|index|view|user|role)\b"
    r"|(?:delete ++from|insert ++into|detach ++delete|update ++\S{1,200}+ ++set) )"
    r"|^(?:mutation\b|select (?:[*\d]|\w++ ?[(,]|\S++ from )|(?:match|merge|create) ?\()",
    re.IGNORECASE,
)
# A word of a search, perhaps after an operator: `example.com`, `from:example.com`.
_SEARCH_TERM = re.compile(
    r"""(?<!\S)[-("]*+(?:(?!https?:|ftp:|wss?:)[a-z]++:)?(?!www\.)[a-z\d.-]++[)",]*+(?!\S)""",
    re.IGNORECASE | re.ASCII,
)


class Judgement(NamedTuple):
    effect: Effect
    reason: str


ONLY_READS = Judgement(Effect.READ, "this call only reads")


def judge(labels: Labels, arguments: Object) -> Judgement:
    known = labels.arguments
    if known is None:
        return Judgement(Effect.CHANGE, labels.reason)
    given = _given(known, arguments)
    roles = {role for _, role, _ in given}
    is_change = known.usual is Effect.CHANGE
    if reason := labels.reason if is_change else _why_it_acts(known, arguments, given):
        return Judgement(Effect.CHANGE, reason)
    if known.usual is not Effect.READ:
        if Role.COPY in roles and not roles & {Role.DESTINATION, Role.CONFIGURED}:
            return Judgement(Effect.CHANGE, "this call names only who gets a copy")
        return Judgement(known.usual, labels.reason)
    has_host = any(_is_host(role, value) for _, role, value in given)
    if has_host or Role.CONFIGURED in roles or _links(known, arguments, frozenset()).places:
        return Judgement(Effect.FETCH, "it reads, but this call names a link or a host")
    return ONLY_READS


def gives_script(labels: Labels, arguments: Object) -> bool:
    """Whether a call gives a command, code or SQL. Of a schema that was not understood, any may."""
    known = labels.arguments
    if known is None:
        return True
    scripts = {argument_key(name) for name, role in known.roles.items() if role is Role.SCRIPT}
    return any(argument_key(name) in scripts for name, _ in _values(arguments, ""))


def destinations_of(known: Arguments, arguments: Object, trusted: Set[str]) -> Reach:
    """Every host that a read names, and everyone whom a send names, in whichever argument."""
    given = _given(known, arguments)
    if known.usual is Effect.READ:
        hosts = [value for _, role, value in given if _is_host(role, value)]
        return of_values(hosts, trusted, is_fetched=True).joined(_links(known, arguments, trusted))
    named = [value for _, role, value in given if role in (Role.DESTINATION, Role.COPY)]
    found = of_values(named, trusted, is_fetched=False)
    if known.usual is Effect.CHANGE:  # A link in the text that it writes is not fetched.
        urls = [one for _, role, one in given if role in _HOSTS and "://" in str(one)]
        return found.joined(of_links(urls, trusted))
    # These are checked, but do not say where it goes.
    rest = {key: one for key, one in arguments.items() if not _is_message_id(key, one)}
    others = of_addresses(rest, trusted).joined(of_links(rest, trusted))
    return found.joined(others._replace(places=0))


def _is_message_id(name: str, value: Any) -> bool:
    """It looks like an address, but only says which mail is answered."""
    is_named_so = name.replace("_", "").lower() in ("inreplyto", "references")
    return is_named_so and type(value) is str and _MESSAGE_IDS.fullmatch(value) is not None


def _given(known: Arguments, arguments: Object) -> list[tuple[str, Role, Any]]:
    return [(name, known.roles.get(name, Role.PLAIN), one) for name, one in _values(arguments, "")]


def _why_it_acts(
    known: Arguments, arguments: Object, given: list[tuple[str, Role, Any]]
) -> str | None:
    for name in arguments:
        if name not in known.declared:
            return f"its schema does not declare {quoted(name)}"
    for name, role, value in given:
        if role >= Role.ACTS and value is not False:
            return f"this call gives {quoted(name)}, which may make it do more"
        if role is Role.MAYBE_SCRIPT and _STATEMENT.search(" ".join(str(value).split())):
            return f"this call's {quoted(name)} is a database statement"
        if known.usual is Effect.READ and type(value) is str and _OPTION.match(value):
            return f"a program might take this call's {quoted(name)} for an option"
        if role is Role.OPERATION and value not in known.reading.get(name, ()):
            return f"this call's {quoted(name)} may write"
        if name in known.structured and type(value) is str and _ENCODED.match(value):
            return f"a server might decode {quoted(name)}, and find more arguments inside"
    for name in known.needed.difference(name for name, _, _ in given):
        return f"this call leaves out {quoted(name)}, whose default may write"
    parts = (_undeclared_part(known, value, name) for name, value in arguments.items())
    return next(filter(None, parts), None)


def _undeclared_part(known: Arguments, value: Any, name: str) -> str | None:
    """A read's object that declares no parts may hold any, unless the argument has a role."""
    if type(value) is list:
        return next(filter(None, (_undeclared_part(known, one, name) for one in value)), None)
    if type(value) is not dict:
        return None
    is_structured = name in known.structured
    is_free = known.usual is Effect.READ and known.roles.get(name, Role.PLAIN) <= Role.MAYBE_HOST
    for key, part in value.items():
        if not (key in known.roles if is_structured else is_free):
            return f"its schema does not declare {quoted(key)}"
        if reason := _undeclared_part(known, part, key):
            return reason
    return None


def _values(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Every value that is not empty, with the name that it is given under."""
    if type(value) is dict:
        for key, part in value.items():
            yield from _values(part, key)
    elif type(value) is list:
        for item in value:
            yield from _values(item, name)
    elif value is not None and value != "":
        yield name, value


def _is_host(role: Role, value: Any) -> bool:
    if role is Role.DESTINATION:
        return True
    if type(value) is not str:
        return False
    if _RANGE_OF_COMMITS.fullmatch(value):
        return False
    is_dotted_word = role is Role.LIKELY_HOST and "." in value and " " not in value.strip()
    return is_dotted_word or is_host_alone(value, guesses=role in _HOSTS)


def _is_a_search(value: Any) -> bool:
    """A domain with nothing else may be looked up, and a URL may go on after a line break."""
    return type(value) is str and value.isprintable() and not is_host_alone(value, guesses=True)


def _links(known: Arguments, arguments: Object, trusted: Set[str]) -> Reach:
    """Without guesses, so that `user.email` in a query is no link."""
    searched = {
        name: _SEARCH_TERM.sub("term", value)
        for name, value in arguments.items()
        if known.roles.get(name) is Role.SEARCH and _is_a_search(value)
    }
    texts = [text for text in texts_in(arguments | searched) if may_hold_link(text)]
    # A URL's parser drops tabs and line breaks, wherever they are.
    joined = (text.translate(_DROPPED_FROM_URLS) for text in texts if not text.isprintable())
    texts += [text for text in joined if _URL_START.match(text)]
    return of_links(texts, trusted, guesses=False) if texts else Reach()

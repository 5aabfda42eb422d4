"""A tool's labels: what its words say that it does, corrected by what its arguments allow."""

import logging
import re
from collections.abc import Collection, Mapping

from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference import wording
from tidegate.catalog.inference.parameters import (
    Parameter,
    TooLarge,
    parameters_of,
    reading_choices,
    role_in_a_read,
    role_in_a_send,
)
from tidegate.catalog.inference.rules import Finding, Tool, finding_for
from tidegate.catalog.inference.wording import Sense
from tidegate.core.labels import (
    UNKNOWN_TEXT,
    Arguments,
    Effect,
    Holds,
    Labels,
    Role,
    Source,
    quoted,
)
from tidegate.wire.codec import Object

log = logging.getLogger(__name__)

_LONGEST_TEXT = 200_000
_HOSTS = (Role.MAYBE_HOST, Role.LIKELY_HOST)


def infer(name: str, definition: Object, destinations: Collection[str] = ()) -> Labels:
    """`destinations` are any that the config gives. This never raises."""
    try:
        return _labels(_tool(name, definition, destinations))
    except TooLarge:
        reason = "its definition is too large to understand"
    except Exception:
        log.debug("No labels could be inferred for %s.", quoted(name), exc_info=True)
        reason = "its definition cannot be understood"
    return Labels(effect=Effect.CHANGE, source=Source.INFERRED, reason=reason, is_doubtful=True)


def _tool(name: str, definition: Object, destinations: Collection[str]) -> Tool:
    words, hints = wording.words_of(name.replace("/", " ")), definition.get("annotations") or {}
    description = definition.get("description") or definition.get("title") or ""
    if len(name) + len(description) > _LONGEST_TEXT:
        raise TooLarge
    parameters = parameters_of(definition["inputSchema"])
    prose, documented = wording.split_description(description, {one.name for one in parameters})
    for one in parameters:
        one.about += wording.words_of(documented.pop(one.name, "").lower())
    sentences = wording.sentences_of(prose)
    described = wording.verb_of_description(sentences)
    is_said_to_read = described.word in known.RETRIEVING or hints.get("readOnlyHint") is True
    return Tool(
        words,
        sentences,
        wording.verb_of_name(words, is_said_to_read=is_said_to_read),
        described,
        hints,
        parameters,
        frozenset(part for path in destinations for part in re.split("[.+]", path.casefold())),
    )


def _labels(tool: Tool) -> Labels:
    finding = finding_for(tool)
    roles = _roles(tool, finding.effect)
    choices = _choices(tool, roles, finding)
    if choices and finding.effect is Effect.CHANGE:
        finding = Finding(Effect.READ, "some of its operations only read")
    usual, finding = _with_arguments(tool, roles, choices, finding)
    leading = [one for one in tool.parameters if roles[one.name] in (Role.DESTINATION, Role.COPY)]
    found = tuple(one.path for one in leading + _taking_urls(tool, roles))
    arguments = Arguments(
        usual,
        roles,
        frozenset(one.name for one in tool.parameters if one.path == one.name),
        frozenset(one.name for one in tool.parameters if one.has_parts),
        choices,
        frozenset(one.name for one in tool.parameters if _must_choose(tool, one, choices)),
        found if usual is not Effect.CHANGE else (),
    )
    return Labels(
        UNKNOWN_TEXT | {Holds.SECRET} if _returns_a_secret(tool) else None,
        finding.effect,
        arguments.destinations or None,
        source=Source.INFERRED,
        reason=finding.reason,
        is_doubtful=finding.is_doubtful,
        arguments=arguments,
    )


def _roles(tool: Tool, effect: Effect) -> dict[str, Role]:
    """By name, at whatever depth. A name that is used twice gets the stricter role."""
    roles: dict[str, Role] = {}
    name, shares = set(tool.name), effect is Effect.GRANT
    said = name.union(*tool.sentences) & known.ABOUT_QUERIES
    for one in tool.parameters:
        if one.name.casefold() in tool.configured:
            role = Role.CONFIGURED
        elif effect in (Effect.READ, Effect.CHANGE):
            role = role_in_a_read(one, name, said)
        else:
            role = role_in_a_send(one, shares=shares)
        roles[one.name] = max(role, roles.get(one.name, role))
    return roles


def _choices(tool: Tool, roles: Mapping[str, Role], finding: Finding) -> dict[str, frozenset[str]]:
    """For each argument that picks an operation, the values that only read."""
    tool_reads = finding.effect is Effect.READ
    operations = [one for one in tool.parameters if roles[one.name] is Role.OPERATION]
    if not tool_reads and not _has_several_purposes(tool, operations):
        return {}
    choices: dict[str, frozenset[str]] = {}
    for one in operations:
        own = reading_choices(one, tool_reads=tool_reads)
        choices[one.name] = own & choices.get(one.name, own)
    return choices if tool_reads or all(choices.values()) else {}


def _has_several_purposes(tool: Tool, operations: list[Parameter]) -> bool:
    """Whether one argument alone says what it does, as in `manage_tags(operation)`."""
    is_open = tool.named.sense is not Sense.WRITES or tool.named.word == "manage"
    is_chosen = any(one.path in known.OPERATIONS for one in operations)
    is_marked = tool.hints.get("destructiveHint") is True or tool.hints.get("readOnlyHint") is False
    return is_open and is_chosen and not is_marked


def _must_choose(tool: Tool, parameter: Parameter, choices: Mapping[str, frozenset[str]]) -> bool:
    """Whether a call that leaves this operation out might write."""
    if parameter.name not in choices:
        return False
    if parameter.default is None:
        return parameter.path in known.OPERATIONS and tool.named.sense is not Sense.READS
    return str(parameter.default) not in choices[parameter.name]


def _with_arguments(
    tool: Tool, roles: Mapping[str, Role], choices: Mapping[str, frozenset[str]], finding: Finding
) -> tuple[Effect, Finding]:
    """The effect of a call that uses no argument that acts, and the tool's label: its worst."""
    usual = finding.effect
    if usual is Effect.CHANGE:
        return usual, finding
    having = {role: [one for one in tool.parameters if roles[one.name] is role] for role in Role}
    acting = having[Role.SCRIPT] + having[Role.ACTS]
    leading = having[Role.DESTINATION] + having[Role.CONFIGURED]
    if usual is not Effect.READ:
        unknown = next((one for one in acting if one.is_required or one.default is True), None)
        if unknown or not leading:
            fault = (
                f"{quoted(unknown.name)} is not understood"
                if unknown
                else "no argument says to whom"
            )
            return Effect.CHANGE, Finding(Effect.CHANGE, f"{finding.reason}, but {fault}", True)
        return usual, finding
    for one in acting:
        if one.is_always_given:
            return Effect.CHANGE, Finding(Effect.CHANGE, _what_it_does(one, roles))
    if choices:
        reason = f"it only reads for some values of {quoted(next(iter(choices)))}"
        return usual, Finding(Effect.CHANGE, reason)
    if acting:
        reason = f"{_what_it_does(acting[0], roles)}, though a call without it only reads"
        return usual, Finding(Effect.CHANGE, reason)
    if leading := leading or _taking_urls(tool, roles):
        reason = f"{finding.reason}, and {quoted(leading[0].name)} can name a host"
        return usual, finding._replace(effect=Effect.FETCH, reason=reason)
    return usual, finding


def _what_it_does(parameter: Parameter, roles: Mapping[str, Role]) -> str:
    is_script = roles[parameter.name] is Role.SCRIPT
    return f"{quoted(parameter.name)} {'takes a command, code or SQL' if is_script else 'writes'}"


def _taking_urls(tool: Tool, roles: Mapping[str, Role]) -> list[Parameter]:
    """Those that may be given a URL, as their own description or the tool's says."""
    reads_urls = not {"url", "urls"}.isdisjoint(tool.summary - {*tool.name})
    return [
        one
        for one in tool.parameters
        if (reads_urls and one.is_path and roles[one.name] is Role.PLAIN)
        or (roles[one.name] in _HOSTS and not known.ABOUT_HOSTS.isdisjoint(one.words + one.about))
    ]


def _returns_a_secret(tool: Tool) -> bool:
    name = [word for word in tool.name if word != "value"]
    is_secret = {"".join(name[-1:]), "".join(name[-2:])} & known.SECRETS
    return bool(is_secret) and tool.named.word in ("get", "read", "fetch", "retrieve", "show")

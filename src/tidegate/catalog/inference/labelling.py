"""A tool's labels: what its words say that it does, corrected by what its arguments allow."""

import logging
import re
from collections.abc import Collection, Mapping

from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference import wording
from tidegate.catalog.inference.parameters import Parameter, TooLarge, parameters_of
from tidegate.catalog.inference.roles import reading_choices, role_in_a_read, role_in_a_send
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
    argument_key,
    quoted,
)
from tidegate.wire.codec import Object

log = logging.getLogger(__name__)

_LONGEST_TEXT = 200_000
_MOST_WORDS_IN_A_NAME = 100
_HOSTS = (Role.MAYBE_HOST, Role.LIKELY_HOST)


def infer(name: str, definition: Object, destinations: Collection[str] = ()) -> Labels:
    """`destinations` are any that the config gives. This never raises."""
    try:
        return _labels(_tool(name, definition), destinations)
    except TooLarge:
        reason = "its definition is too large to understand"
    except Exception:
        log.debug("No labels could be inferred for %s.", quoted(name), exc_info=True)
        reason = "its definition cannot be understood"
    return Labels(effect=Effect.CHANGE, source=Source.INFERRED, reason=reason, is_doubtful=True)


def _tool(name: str, definition: Object) -> Tool:
    words, hints = wording.words_of(name.replace("/", " ")), definition.get("annotations") or {}
    description = definition.get("description") or definition.get("title") or ""
    if len(name) + len(description) > _LONGEST_TEXT or len(words) > _MOST_WORDS_IN_A_NAME:
        raise TooLarge
    parameters = parameters_of(definition["inputSchema"])
    prose, documented = wording.split_description(description, {one.name for one in parameters})
    for one in parameters:
        one.about += wording.words_of(documented.pop(one.name, "").lower())
    sentences = wording.sentences_of(prose)
    described = wording.verb_of_description(sentences)
    is_said_to_read = described.sense is Sense.READS or hints.get("readOnlyHint") is True
    return Tool(
        words,
        sentences,
        set(words).union(*sentences[:1]),
        set(words).union(*sentences) & known.TOPICS,
        wording.verb_of_name(words, is_said_to_read=is_said_to_read),
        described,
        hints,
        parameters,
    )


def _labels(tool: Tool, destinations: Collection[str]) -> Labels:
    finding = finding_for(tool)
    roles = _roles(tool, finding.effect, destinations)
    finding = _why_every_call_changes(tool, roles, finding) or finding
    usual, choices = finding.effect, _choices(tool, roles)
    if usual is Effect.READ:
        finding = _worst_call_of_a_read(tool, roles, finding)
    leading = _having(tool, roles, Role.DESTINATION, Role.COPY) + _taking_urls(tool, roles)
    arguments = Arguments(
        usual=usual,
        roles=roles,
        declared=frozenset(one.name for one in tool.parameters if one.path == one.name),
        structured=frozenset(one.name for one in tool.parameters if one.has_parts),
        reading=choices,
        needed=frozenset(one.name for one in tool.parameters if _must_choose(tool, one, choices)),
        destinations=() if usual is Effect.CHANGE else tuple(one.path for one in leading),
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


def _roles(tool: Tool, effect: Effect, destinations: Collection[str]) -> dict[str, Role]:
    """By name, at whatever depth. A name that is used twice gets the stricter role."""
    roles: dict[str, Role] = {}
    configured = {part for path in destinations for part in re.split("[.+]", argument_key(path))}
    for one in tool.parameters:
        if argument_key(one.name) in configured:
            role = Role.CONFIGURED
        elif effect in (Effect.READ, Effect.CHANGE):
            role = role_in_a_read(one, tool)
        else:
            role = role_in_a_send(one, tool, shares=effect is Effect.GRANT)
        roles[one.name] = max(role, roles.get(one.name, role))
    return roles


def _choices(tool: Tool, roles: Mapping[str, Role]) -> dict[str, frozenset[str]]:
    """For each argument that picks an operation, the values that only read."""
    choices: dict[str, frozenset[str]] = {}
    for one in tool.parameters:
        if roles[one.name] is Role.OPERATION:
            own = reading_choices(one)
            choices[one.name] = own & choices.get(one.name, own)
    return choices


def _must_choose(tool: Tool, parameter: Parameter, choices: Mapping[str, frozenset[str]]) -> bool:
    """Whether a call that leaves this operation out might write."""
    if parameter.name not in choices:
        return False
    if parameter.default is None:
        return parameter.path in known.OPERATIONS and tool.name_verb.sense is not Sense.READS
    return str(parameter.default) not in choices[parameter.name]


def _having(tool: Tool, roles: Mapping[str, Role], *wanted: Role) -> list[Parameter]:
    return [one for one in tool.parameters if roles[one.name] in wanted]


def _why_every_call_changes(
    tool: Tool, roles: Mapping[str, Role], finding: Finding
) -> Finding | None:
    """The schema overrules the words where no call can avoid an argument that acts."""
    acting = _having(tool, roles, Role.SCRIPT, Role.ACTS)
    if finding.effect is Effect.CHANGE:
        return None
    if finding.effect is Effect.READ:
        given = next((one for one in acting if one.is_always_given), None)
        return Finding(Effect.CHANGE, _what_it_does(given, roles)) if given else None
    if unknown := next((one for one in acting if one.is_required or one.default is True), None):
        fault = f"{quoted(unknown.name)} is not understood"
    elif not _having(tool, roles, Role.DESTINATION, Role.CONFIGURED):
        fault = "no argument says to whom"
    else:
        return None
    return Finding(Effect.CHANGE, f"{finding.reason}, but {fault}", True)


def _worst_call_of_a_read(tool: Tool, roles: Mapping[str, Role], finding: Finding) -> Finding:
    """A tool's label is the worst that its schema provides for."""
    if operations := _having(tool, roles, Role.OPERATION):
        return Finding(
            Effect.CHANGE, f"it only reads for some values of {quoted(operations[0].name)}"
        )
    if acting := _having(tool, roles, Role.SCRIPT, Role.ACTS):
        reason = f"{_what_it_does(acting[0], roles)}, though a call without it only reads"
        return Finding(Effect.CHANGE, reason)
    if hosts := _having(tool, roles, Role.DESTINATION, Role.CONFIGURED) or _taking_urls(
        tool, roles
    ):
        reason = f"{finding.reason}, and {quoted(hosts[0].name)} can name a host"
        return finding._replace(effect=Effect.FETCH, reason=reason)
    return finding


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
    return bool(is_secret) and tool.name_verb.word in ("get", "read", "fetch", "retrieve", "show")

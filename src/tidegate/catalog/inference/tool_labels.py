"""A tool's inferred labels: the effect that its words suggest, corrected by what its parameters allow."""

import logging
import re
from collections.abc import Collection, Mapping

from tidegate.catalog.inference import verbs
from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference.parameters import DefinitionTooLarge, ToolParameter, parameters_of
from tidegate.catalog.inference.roles import read_only_values, role_in_read, role_in_send
from tidegate.catalog.inference.rules import InferredEffect, ParsedTool, infer_effect, plainly_acts
from tidegate.catalog.inference.verbs import VerbSense
from tidegate.core.labels import (
    DEFAULT_READS,
    ArgumentRole,
    DataLabel,
    Effect,
    InferredArguments,
    Labels,
    LabelSource,
    argument_key,
    quote_name,
)
from tidegate.core.wire.codec import Object

log = logging.getLogger(__name__)

_MAX_TEXT_LENGTH = 200_000
_MAX_NAME_WORDS = 100
_HOST_ROLES = (ArgumentRole.MAYBE_HOST, ArgumentRole.LIKELY_HOST)

_Roles = Mapping[str, ArgumentRole]


def infer(name: str, definition: Object, destinations: Collection[str] = ()) -> Labels:
    """Infer a tool's labels, given any `destinations` from the config. Never raises: a failure gives `change`."""
    try:
        return _infer_labels(_parse_tool(name, definition), destinations)
    except DefinitionTooLarge:
        reason = "its definition is too large to understand"
    except Exception:
        log.debug("No labels could be inferred for %s.", quote_name(name), exc_info=True)
        reason = "its definition cannot be understood"
    return Labels(effect=Effect.CHANGE, source=LabelSource.INFERRED, reason=reason, is_doubtful=True)


def _parse_tool(name: str, definition: Object) -> ParsedTool:
    words, hints = verbs.words_of(name.replace("/", " ")), definition.get("annotations") or {}
    description = definition.get("description") or definition.get("title") or ""
    if len(name) + len(description) > _MAX_TEXT_LENGTH or len(words) > _MAX_NAME_WORDS:
        raise DefinitionTooLarge
    parameters = parameters_of(definition["inputSchema"])
    prose, documented = verbs.split_description(description, {param.name for param in parameters})
    for param in parameters:
        param.description_words += verbs.words_of(documented.pop(param.name, "").lower())
    sentences = verbs.sentences_of(prose)
    description_verb = verbs.verb_of_description(sentences)
    is_declared_read = description_verb.sense is VerbSense.READS or hints.get("readOnlyHint") is True
    summary, topics = set(words).union(*sentences[:1]), set(words).union(*sentences) & known.TOPICS
    name_verb = verbs.verb_of_name(words, is_declared_read=is_declared_read)
    return ParsedTool(words, sentences, summary, topics, name_verb, description_verb, hints, parameters)


def _infer_labels(tool: ParsedTool, destinations: Collection[str]) -> Labels:
    inferred = infer_effect(tool)
    roles = _assign_roles(tool, inferred.effect, destinations)
    may_only_read = inferred.effect is Effect.READ or (inferred.effect is Effect.CHANGE and not plainly_acts(tool))
    may_only_read &= _unconditional_change(tool, roles, inferred._replace(effect=Effect.READ)) is None
    inferred = _unconditional_change(tool, roles, inferred) or inferred
    base_effect, choices = inferred.effect, _read_only_choices(tool, roles)
    if base_effect is Effect.READ:
        inferred = _worst_case_for_read(tool, roles, inferred)
    addressed = _params_with_role(tool, roles, ArgumentRole.DESTINATION, ArgumentRole.COPY) + _url_params(tool, roles)
    required = frozenset(param.name for param in tool.parameters if _is_choice_required(tool, param, choices))
    arguments = InferredArguments(
        base_effect=base_effect,
        roles=roles,
        declared=frozenset(param.name for param in tool.parameters if param.path == param.name),
        structured=frozenset(param.name for param in tool.parameters if param.has_properties),
        read_only_values=choices,
        required_operations=required,
        destinations=() if base_effect is Effect.CHANGE else tuple(param.path for param in addressed),
    )
    return Labels(
        DEFAULT_READS | {DataLabel.SECRET} if _returns_secret(tool) else None,
        inferred.effect,
        arguments.destinations or None,
        source=LabelSource.INFERRED,
        reason=inferred.reason,
        is_doubtful=inferred.is_doubtful,
        arguments=arguments,
        may_only_read=may_only_read,
    )


def _assign_roles(tool: ParsedTool, effect: Effect, destinations: Collection[str]) -> dict[str, ArgumentRole]:
    """Return the role of each parameter name, at any depth. A name that is used twice gets the stricter role."""
    roles: dict[str, ArgumentRole] = {}
    configured = {part for path in destinations for part in re.split("[.+]", argument_key(path))}
    for param in tool.parameters:
        if argument_key(param.name) in configured:
            role = ArgumentRole.CONFIGURED
        elif effect in (Effect.READ, Effect.CHANGE):
            role = role_in_read(param, tool)
        else:
            role = role_in_send(param, tool, is_grant=effect is Effect.GRANT)
        roles[param.name] = max(role, roles.get(param.name, role))
    return roles


def _read_only_choices(tool: ParsedTool, roles: _Roles) -> dict[str, frozenset[str]]:
    """Return, for each parameter that picks an operation, the values that only read."""
    choices: dict[str, frozenset[str]] = {}
    for param in tool.parameters:
        if roles[param.name] is ArgumentRole.OPERATION:
            own = read_only_values(param)
            choices[param.name] = own & choices.get(param.name, own)
    return choices


def _is_choice_required(tool: ParsedTool, parameter: ToolParameter, choices: Mapping[str, frozenset[str]]) -> bool:
    """Return whether a call that leaves this operation out might write."""
    if parameter.name not in choices:
        return False
    if parameter.default is None:
        return parameter.path in known.OPERATIONS and tool.name_verb.sense is not VerbSense.READS
    return str(parameter.default) not in choices[parameter.name]


def _params_with_role(tool: ParsedTool, roles: _Roles, *selected: ArgumentRole) -> list[ToolParameter]:
    return [param for param in tool.parameters if roles[param.name] in selected]


def _unconditional_change(tool: ParsedTool, roles: _Roles, inferred: InferredEffect) -> InferredEffect | None:
    """Return `change` if no call can avoid an argument that acts, or if a send has no argument for its recipient."""
    acting = _params_with_role(tool, roles, ArgumentRole.SCRIPT, ArgumentRole.SIDE_EFFECT)
    if inferred.effect is Effect.CHANGE:
        return None
    if inferred.effect is Effect.READ:
        given = next((param for param in acting if param.always_applies), None)
        return InferredEffect(Effect.CHANGE, _describe_action(given, roles)) if given else None
    if unknown := next((param for param in acting if param.is_required or param.default is True), None):
        problem = f"{quote_name(unknown.name)} is not understood"
    elif not _params_with_role(tool, roles, ArgumentRole.DESTINATION, ArgumentRole.CONFIGURED):
        problem = "no argument says to whom"
    else:
        return None
    return InferredEffect(Effect.CHANGE, f"{inferred.reason}, but {problem}", True)


def _worst_case_for_read(tool: ParsedTool, roles: _Roles, inferred: InferredEffect) -> InferredEffect:
    """Raise a read's effect to the worst that its optional arguments allow, since that is the tool's label."""
    if operations := _params_with_role(tool, roles, ArgumentRole.OPERATION):
        return InferredEffect(Effect.CHANGE, f"it only reads for some values of {quote_name(operations[0].name)}")
    if acting := _params_with_role(tool, roles, ArgumentRole.SCRIPT, ArgumentRole.SIDE_EFFECT):
        reason = f"{_describe_action(acting[0], roles)}, though a call without it only reads"
        return InferredEffect(Effect.CHANGE, reason)
    destinations = _params_with_role(tool, roles, ArgumentRole.DESTINATION, ArgumentRole.CONFIGURED)
    if hosts := destinations or _url_params(tool, roles):
        reason = f"{inferred.reason}, and {quote_name(hosts[0].name)} can name a host"
        return inferred._replace(effect=Effect.FETCH, reason=reason)
    return inferred


def _describe_action(parameter: ToolParameter, roles: _Roles) -> str:
    is_script = roles[parameter.name] is ArgumentRole.SCRIPT
    return f"{quote_name(parameter.name)} {'takes a command, code or SQL' if is_script else 'writes'}"


def _url_params(tool: ParsedTool, roles: _Roles) -> list[ToolParameter]:
    """Return the parameters that may be given a URL, according to their own description or the tool's."""
    reads_urls = not {"url", "urls"}.isdisjoint(tool.summary - {*tool.name})

    def takes_url(param: ToolParameter) -> bool:
        if roles[param.name] in _HOST_ROLES:
            return not known.HOST_MENTIONS.isdisjoint(param.words + param.description_words)
        return reads_urls and param.is_path and roles[param.name] is ArgumentRole.PLAIN

    return list(filter(takes_url, tool.parameters))


def _returns_secret(tool: ParsedTool) -> bool:
    name = [word for word in tool.name if word != "value"]
    is_secret = {"".join(name[-1:]), "".join(name[-2:])} & known.SECRETS
    return bool(is_secret) and tool.name_verb.word in ("get", "read", "fetch", "retrieve", "show")

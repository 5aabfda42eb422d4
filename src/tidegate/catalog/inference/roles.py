"""The role of each parameter: what a call can be made to do through it."""

from itertools import pairwise

from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference.parameters import ToolParameter
from tidegate.catalog.inference.rules import ParsedTool
from tidegate.catalog.inference.verbs import VerbSense, base_form, verb_of_name, words_of
from tidegate.core.labels import ArgumentRole


def role_in_read(parameter: ToolParameter, tool: ParsedTool) -> ArgumentRole:
    """Return a parameter's role in a tool that reads.

    It is used for a `change` too, whose commands and URLs limit what an allowance covers.
    """
    last, description = parameter.last_word, set(parameter.description_words)
    if _is_script(parameter, tool):
        return ArgumentRole.SCRIPT
    if _is_output_path(parameter, tool) or _is_write_flag(parameter):
        return ArgumentRole.SIDE_EFFECT
    if _is_operation(parameter, tool):
        return ArgumentRole.OPERATION
    if last in known.CC_ARGS and len(parameter.words) == 1:
        return ArgumentRole.COPY
    if not parameter.is_free_text:
        return ArgumentRole.PLAIN
    if _is_destination(parameter, tool):
        return ArgumentRole.DESTINATION
    if last in known.LIKELY_HOSTS or (last == "name" and {"dns", "lookup"} <= {*tool.name}):
        return ArgumentRole.LIKELY_HOST
    if last in known.SEARCH_TERMS and "search" in {*tool.name, *description} and "url" not in description:
        return ArgumentRole.SEARCH
    if last in known.MAYBE_HOSTS or {*parameter.words, *description} & known.HOST_MENTIONS:
        return ArgumentRole.MAYBE_HOST
    may_be_script = last in known.QUERIES and not known.READ_ONLY_LANGUAGES & (tool.topics | description)
    return ArgumentRole.MAYBE_SCRIPT if may_be_script else ArgumentRole.PLAIN


def role_in_send(parameter: ToolParameter, tool: ParsedTool, *, is_grant: bool) -> ArgumentRole:
    """Return a parameter's role in a tool that sends, pays or grants.

    One that is not understood might add a recipient or attach a file, so it counts as a side effect.
    """
    words = [word for word in parameter.words if word not in ("id", "ids", "name", "list")]
    last, first = "".join((words or parameter.words)[-1:]), "".join(words[:1])
    if parameter.has_properties and "attachments" not in words:
        return ArgumentRole.PLAIN
    if first in ("from", "sender") or words[-2:] == ["reply", "to"]:
        return ArgumentRole.PLAIN
    if known.CC_ARGS.intersection(words):
        return ArgumentRole.COPY
    is_attached = last == "url" and first not in known.RECIPIENTS
    if (last in known.RECIPIENTS or first == "to") and "boolean" not in parameter.types:
        return ArgumentRole.SIDE_EFFECT if is_attached else ArgumentRole.DESTINATION
    is_shared = is_grant and (parameter.is_path or parameter.words[-1:] == ["id"])
    is_understood = last in known.MESSAGE_FIELDS or words[-2:] in (["mime", "type"], ["is", "html"])
    if is_understood or is_shared:
        return ArgumentRole.PLAIN
    return ArgumentRole.SCRIPT if _is_script(parameter, tool) else ArgumentRole.SIDE_EFFECT


def read_only_values(parameter: ToolParameter) -> frozenset[str]:
    """Return the values of an operation parameter that only read. For an `action`, an unknown verb may write."""
    if not parameter.choices:
        return known.RETRIEVE_VERBS | {"GET"}
    safe = (choice for choice in parameter.choices if isinstance(choice, str) and not _choice_writes(choice, parameter))
    if parameter.last_word not in known.OPERATIONS:
        return frozenset(safe)
    evidence = known.READ_VERBS | known.READ_NOUNS
    return frozenset(choice for choice in safe if evidence.intersection(words_of(choice)))


def _choice_writes(choice: object, parameter: ToolParameter) -> bool:
    sense = verb_of_name(words_of(str(choice))).sense
    is_verb_expected = parameter.last_word in known.OPERATIONS | {"method"}
    return sense is VerbSense.WRITES or (sense is VerbSense.MAY_WRITE and is_verb_expected)


def _is_operation(parameter: ToolParameter, tool: ParsedTool) -> bool:
    """Return whether the parameter picks what the tool does.

    In a tool that is named for a lookup, `type` or a free-text `action` only says what to look for.
    """
    last, is_filter = parameter.last_word, tool.name_verb.word in known.RETRIEVE_VERBS
    name_matches = last in known.OPERATIONS or parameter.name in known.MODES or last == "method"
    if not name_matches or (is_filter and last == "type"):
        return False
    if parameter.choices:
        is_arithmetic = not known.MATH_WORDS.isdisjoint(map(str, parameter.choices))
        return not is_arithmetic and any(_choice_writes(choice, parameter) for choice in parameter.choices)
    if last == "method":
        mentions_api = {"http", "post", "rpc", "call", "api"} & {*parameter.description_words, *tool.name}
        return parameter.is_free_text and bool(mentions_api)
    return parameter.is_free_text and last in known.OPERATIONS and not is_filter


def _is_script(parameter: ToolParameter, tool: ParsedTool) -> bool:
    last, description = parameter.last_word, set(parameter.description_words)
    if last in known.STEPS and ("array" in parameter.types or "aggregation" in description):
        return True
    if not parameter.is_free_text:
        return False
    if last in known.SCRIPTS or "sql" in parameter.words:
        return True
    if parameter.is_path:  # A path is a script in a tool such as `run_file`.
        return tool.name_verb.word in ("run", "execute", "exec")
    if known.QUERY_LANGUAGES.intersection(parameter.description_words[:4]) and last not in ("id", "name"):
        return True
    topics, is_run = tool.topics | description, bool(known.RUN_VERBS & (tool.summary | description))
    if last == "expression":
        is_code = {"python", "javascript", "js"} & (tool.summary | description)
        return bool(is_code) or not (topics & known.MATH_WORDS or _is_search_tool(tool))
    if last in ("code", "function", "input"):
        return is_run or "command" in tool.summary or "shell" in tool.summary
    if last not in known.QUERIES or _is_search_tool(tool) or topics & known.READ_ONLY_LANGUAGES:
        return False
    is_database_query = topics & known.QUERY_LANGUAGES or (topics & known.DATABASES and "query" in topics)
    is_any_query = "query" in tool.name and (is_run or len(tool.name) == 1)
    return bool(is_database_query or is_any_query or "raw" in parameter.words)


def _is_search_tool(tool: ParsedTool) -> bool:
    return "search" in tool.name or "find" in tool.name


def _is_destination(parameter: ToolParameter, tool: ParsedTool) -> bool:
    """Return whether every value is a host to connect to, even one with no dot."""
    last = parameter.last_word
    if last in ("target", "targets") and known.HOST_MENTIONS.intersection(parameter.description_words[:3]):
        return True
    is_probed = last in known.LIKELY_HOSTS | known.PROBE_TARGETS and known.PROBE_WORDS & tool.summary
    name_matches = last in known.HOSTS or parameter.words[-2:] == ["connection", "string"]
    return bool(name_matches or is_probed or parameter.format in ("uri", "url", "hostname"))


def _is_output_path(parameter: ToolParameter, tool: ParsedTool) -> bool:
    """Return whether the parameter names a file to write. For a `filePath`, only its description may say so."""
    words, description = parameter.words, parameter.description_words
    if not parameter.is_free_text or parameter.last_word in ("", "id", "format", "type"):
        return False
    is_file = parameter.is_path or not known.PATHS.isdisjoint(description)
    if known.OUTPUTS.intersection(words):
        return is_file or words[-1] in ("to", "as", "dest")
    stores = any(
        base_form(word) in known.STORE_VERBS or (word in known.STORE_PARTICIPLES and before == "be")
        for before, word in pairwise(["", *description])
    )
    return (stores and is_file) or (parameter.is_path and "screenshot" in tool.name)


def _is_write_flag(parameter: ToolParameter) -> bool:
    words = [word for word in parameter.words if word not in ("auto", "should", "do", "force")]
    is_flag = "boolean" in parameter.types or not parameter.types
    is_harmless = "cache" in words or "history" in words
    return is_flag and "".join(words[:1]) in known.WRITE_FLAGS and not is_harmless

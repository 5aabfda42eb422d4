"""What each parameter can make a call do."""

from itertools import pairwise

from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference.parameters import Parameter
from tidegate.catalog.inference.rules import Tool
from tidegate.catalog.inference.wording import Sense, base_of, verb_of_name, words_of
from tidegate.core.labels import Role


def role_in_a_read(parameter: Parameter, tool: Tool) -> Role:
    """Also for a `change`, whose commands and URLs limit what an allowance covers."""
    last, about = parameter.last_word, set(parameter.about)
    if _is_script(parameter, tool):
        return Role.SCRIPT
    if _is_output(parameter, tool) or _is_switch(parameter):
        return Role.ACTS
    if _is_operation(parameter, tool):
        return Role.OPERATION
    if last in known.COPIES and len(parameter.words) == 1:
        return Role.COPY
    if not parameter.is_text:
        return Role.PLAIN
    if _is_destination(parameter, tool):
        return Role.DESTINATION
    if last in known.LIKELY_HOSTS or (last == "name" and {"dns", "lookup"} <= {*tool.name}):
        return Role.LIKELY_HOST
    if last in known.SEARCH_TERMS and "search" in {*tool.name, *about} and "url" not in about:
        return Role.SEARCH
    if last in known.MAYBE_HOSTS or {*parameter.words, *about} & known.ABOUT_HOSTS:
        return Role.MAYBE_HOST
    may_be_script = last in known.QUERIES and not known.READING_LANGUAGES & (tool.topics | about)
    return Role.MAYBE_SCRIPT if may_be_script else Role.PLAIN


def role_in_a_send(parameter: Parameter, tool: Tool, *, shares: bool) -> Role:
    """An argument that is not understood might add a recipient or attach a file, so it acts."""
    words = [word for word in parameter.words if word not in ("id", "ids", "name", "list")]
    last, first = "".join((words or parameter.words)[-1:]), "".join(words[:1])
    if parameter.has_parts and "attachments" not in words:
        return Role.PLAIN
    if first in ("from", "sender") or words[-2:] == ["reply", "to"]:
        return Role.PLAIN
    if known.COPIES.intersection(words):
        return Role.COPY
    is_attached = last == "url" and first not in known.RECIPIENTS
    if (last in known.RECIPIENTS or first == "to") and "boolean" not in parameter.types:
        return Role.ACTS if is_attached else Role.DESTINATION
    is_shared = shares and (parameter.is_path or parameter.words[-1:] == ["id"])
    is_understood = last in known.OF_A_MESSAGE or words[-2:] in (["mime", "type"], ["is", "html"])
    if is_understood or is_shared:
        return Role.PLAIN
    return Role.SCRIPT if _is_script(parameter, tool) else Role.ACTS


def reading_choices(parameter: Parameter) -> frozenset[str]:
    """The values of an operation that only read. Of an `action`, an unknown verb may write."""
    if not parameter.choices:
        return known.RETRIEVING | {"GET"}
    safe = (
        one for one in parameter.choices if isinstance(one, str) and not _writes(one, parameter)
    )
    if parameter.last_word not in known.OPERATIONS:
        return frozenset(safe)
    evidence = known.READING | known.INFORMATION
    return frozenset(one for one in safe if evidence.intersection(words_of(one)))


def _writes(choice: object, parameter: Parameter) -> bool:
    sense = verb_of_name(words_of(str(choice))).sense
    is_verb_expected = parameter.last_word in known.OPERATIONS | {"method"}
    return sense is Sense.WRITES or (sense is Sense.MAY_WRITE and is_verb_expected)


def _is_operation(parameter: Parameter, tool: Tool) -> bool:
    """In a tool that is named for a lookup, `type` or a free `action` says what to look for."""
    last, is_filter = parameter.last_word, tool.name_verb.word in known.RETRIEVING
    is_named_so = last in known.OPERATIONS or parameter.name in known.MODES or last == "method"
    if not is_named_so or (is_filter and last == "type"):
        return False
    if parameter.choices:
        is_arithmetic = not known.MATHEMATICS.isdisjoint(map(str, parameter.choices))
        return not is_arithmetic and any(_writes(one, parameter) for one in parameter.choices)
    if last == "method":
        is_of_an_api = {"http", "post", "rpc", "call", "api"} & {*parameter.about, *tool.name}
        return parameter.is_text and bool(is_of_an_api)
    return parameter.is_text and last in known.OPERATIONS and not is_filter


def _is_script(parameter: Parameter, tool: Tool) -> bool:
    last, about = parameter.last_word, set(parameter.about)
    if last in known.STEPS and ("array" in parameter.types or "aggregation" in about):
        return True
    if not parameter.is_text:
        return False
    if last in known.SCRIPTS or "sql" in parameter.words:
        return True
    if parameter.is_path:  # What `run_file` is given.
        return tool.name_verb.word in ("run", "execute", "exec")
    if known.QUERY_LANGUAGES.intersection(parameter.about[:4]) and last not in ("id", "name"):
        return True
    said, is_run = tool.topics | about, bool(known.RUNNING & tool.summary or known.RUNNING & about)
    if last == "expression":
        is_code = {"python", "javascript", "js"} & (tool.summary | about)
        return bool(is_code) or not (said & known.MATHEMATICS or _searches(tool))
    if last in ("code", "function", "input"):
        return is_run or "command" in tool.summary or "shell" in tool.summary
    if last not in known.QUERIES or _searches(tool) or said & known.READING_LANGUAGES:
        return False
    is_of_a_database = said & known.QUERY_LANGUAGES or (said & known.DATABASES and "query" in said)
    is_any_query = "query" in tool.name and (is_run or len(tool.name) == 1)
    return bool(is_of_a_database or is_any_query or "raw" in parameter.words)


def _searches(tool: Tool) -> bool:
    return "search" in tool.name or "find" in tool.name


def _is_destination(parameter: Parameter, tool: Tool) -> bool:
    """Whether every value is a host to connect to, even one with no dot."""
    last = parameter.last_word
    if last in ("target", "targets") and known.ABOUT_HOSTS.intersection(parameter.about[:3]):
        return True
    is_probed = last in known.LIKELY_HOSTS | known.PROBED and known.PROBING & tool.summary
    is_named_so = last in known.HOSTS or parameter.words[-2:] == ["connection", "string"]
    return bool(is_named_so or is_probed or parameter.format in ("uri", "url", "hostname"))


def _is_output(parameter: Parameter, tool: Tool) -> bool:
    """An optional `filePath` may say only in its description that it is written to."""
    words, about = parameter.words, parameter.about
    if not parameter.is_text or parameter.last_word in ("", "id", "format", "type"):
        return False
    is_file = parameter.is_path or not known.PATHS.isdisjoint(about)
    if known.OUTPUTS.intersection(words):
        return is_file or words[-1] in ("to", "as", "dest")
    stores = any(
        base_of(word) in known.STORING or (word in known.STORED and before == "be")
        for before, word in pairwise(["", *about])
    )
    return (stores and is_file) or (parameter.is_path and "screenshot" in tool.name)


def _is_switch(parameter: Parameter) -> bool:
    words = [word for word in parameter.words if word not in ("auto", "should", "do", "force")]
    is_flag = "boolean" in parameter.types or not parameter.types
    is_harmless = "cache" in words or "history" in words
    return is_flag and "".join(words[:1]) in known.SWITCHES and not is_harmless

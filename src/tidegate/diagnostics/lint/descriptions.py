"""Lints for descriptions and parameters that say too little to a model."""

import re
from collections.abc import Iterator
from typing import Any

from tidegate.core.text import shorten, word_set
from tidegate.core.wire.codec import Object
from tidegate.diagnostics.lint.codes import LintCode, LintIssue, quote_names
from tidegate.diagnostics.lint.names import split_words

_FILLER_WORDS = word_set(
    "a an the this that it its is are be to of for with on in and or as by from you can will when "
    "if all some any several many other different certain general generic useful helpful "
    "simple basic main tool function method helper utility endpoint api handler wrapper prompt "
    "do does doing use used run runs call calls perform performs execute executes handle handles "
    "process processes manage manages work works help helps make makes get gets return returns "
    "anything everything etc data info "
    "information input output result results operation operations action actions task tasks job "
    "needed necessary need needs what purpose purposes just lot lots kind kinds sort sorts "
    "todo tbd fixme wip test description desc placeholder none null na no here goes provided "
    "available foo bar xxx request requests item items up given"
)
_VAGUE_WORDS = word_set("stuff thing things something whatever various misc miscellaneous")
_PLACEHOLDER = re.compile(r"\W*(?:TODO|TBD|FIXME|(?i:lorem ipsum))\b(?:\s*[:(-]|\W*$| dolor)")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2}")
_TYPE_KEYWORDS = word_set("type enum const $ref anyOf oneOf allOf not")
_STEM_LENGTH = 5
_MAX_VAGUE_LENGTH = 400


def check_description(name: str, description: Any) -> Iterator[LintIssue]:
    if not isinstance(description, str) or not description.strip():
        yield LintIssue(LintCode.MISSING_DESCRIPTION, "has no description")
    elif _PLACEHOLDER.match(description) or _is_vague(name, description):
        shown = shorten(description.strip(), 60)
        yield LintIssue(LintCode.VAGUE_DESCRIPTION, f'its description is vague: "{shown}"')


def check_parameters(parameters: Object, description: str) -> Iterator[LintIssue]:
    # Python servers often describe their parameters in the tool's description instead.
    mentioned = set(re.findall(r"[\w-]+", description))
    described = {name for name, schema in parameters.items() if schema.get("description")}
    enumerated = {name for name, schema in parameters.items() if "enum" in schema or "const" in schema}
    explained = mentioned | described | enumerated
    if untyped := [name for name, schema in parameters.items() if _TYPE_KEYWORDS.isdisjoint(schema)]:
        yield LintIssue(LintCode.UNTYPED_PARAMETER, f"gives no `type` to {quote_names(untyped)}")
    if undescribed := [name for name in parameters if name not in explained]:
        yield LintIssue(LintCode.UNDESCRIBED_PARAMETER, f"does not describe {quote_names(undescribed)}")


def _is_vague(name: str, description: str) -> bool:
    if len(description) > _MAX_VAGUE_LENGTH or len(_UNSPACED_SCRIPT.findall(description)) > 1:
        return False
    tokens, name_stems = split_words(description), set(map(_stem, split_words(name)))
    meaningful = [word for word in tokens if word not in _FILLER_WORDS and word not in _VAGUE_WORDS]
    added = [word for word in meaningful if _stem(word) not in name_stems]
    if len(tokens) < 2 or description.strip() == name or (len(tokens) == 2 and tokens == split_words(name)):
        return True
    if not _VAGUE_WORDS.isdisjoint(tokens):
        return len(added) < 2
    # "Delete a project" adds nothing to `delete_project`, but it does say what happens to what.
    has_verb = tokens[0] in (*meaningful, "get", "gets") or (len(tokens) > 2 and tokens[0] in split_words(name))
    repeated = sum(_stem(word) in name_stems for word in tokens)
    return not added and not (meaningful and has_verb and repeated > 1) and len(meaningful) < 2


def _stem(word: str) -> str:
    return word.removesuffix("s")[:_STEM_LENGTH]

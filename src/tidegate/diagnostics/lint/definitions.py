"""Running all the lints on one definition, or on one list."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tidegate.catalog.definitions import REPAIR_BY_KIND, DefinitionWithheld, estimate_tokens, summarise_repairs
from tidegate.catalog.kinds import ListKind
from tidegate.catalog.schema.document import RepairCode
from tidegate.catalog.schema.tree import MAX_DEPTH
from tidegate.core.advice import Advice
from tidegate.core.text import shorten
from tidegate.core.wire.codec import Object
from tidegate.diagnostics.lint import descriptions, design, names, scan_findings, schemas
from tidegate.diagnostics.lint.codes import SERVER_SUBJECT, LintCode, LintIssue

_MAX_TOOL_TOKENS, _MAX_LIST_TOKENS = 1_000, 10_000
_MAX_DESCRIPTION_LENGTH = 2_000
_SCHEMA_FIELDS = ("inputSchema", "outputSchema")
_FIELD_PROBLEMS = {
    RepairCode.NULL_VALUE: "has a null {}",
    RepairCode.INVALID_VALUE: "has an invalid {}",
    RepairCode.CORRECTED_VALUE: "has an invalid {}",
    RepairCode.DEEP_FIELD: f"has {{}}, nested over {MAX_DEPTH} levels deep",
    RepairCode.LONE_SURROGATE: "has half of a surrogate pair",
}


def lint_tool(raw: Any) -> list[Advice]:
    """Lint one tool, which may be any JSON value. The subject of the advice is the tool's name."""
    return _lint_definition(ListKind.TOOLS, raw, "tool")


def lint_list(kind: ListKind, items: Sequence[Any]) -> list[Advice]:
    """Lint each definition of a list, and then the whole list for duplicate names and token cost."""
    advice = []
    for position, raw in enumerate(items, 1):
        advice += _lint_definition(kind, raw, f"{kind.subject_kind} #{position}")
    for name, count in Counter(name_of(kind, raw) for raw in items).items():
        if name and count > 1:
            advice.append(LintCode.DUPLICATE_NAME.to_advice(_subject(kind, name), f"is listed {count:,} times"))
    if kind is ListKind.TOOLS and (total := sum(map(token_cost, items))) > _MAX_LIST_TOKENS:
        advice.append(LintCode.TOKEN_COST.to_advice(SERVER_SUBJECT, f"its tools cost about {total:,} tokens"))
    return advice


def name_of(kind: ListKind, raw: Any) -> str:
    """Return a raw definition's name or URI, or an empty string if it has none."""
    name = raw.get(kind.id_field) if isinstance(raw, dict) else None
    return name if isinstance(name, str) else ""


def token_cost(raw: Any) -> int:
    return estimate_tokens(raw) if isinstance(raw, dict) else 0


def _subject(kind: ListKind, name: str) -> str:
    return shorten(name if kind is ListKind.TOOLS else f"{kind.subject_kind} {name}", 1_000)


def _lint_definition(kind: ListKind, raw: Any, default_subject: str) -> list[Advice]:
    name = name_of(kind, raw)
    subject = _subject(kind, name) if name else default_subject
    issues = [*_check_fields(kind, raw), *scan_findings.check_scan_findings(raw)]
    if isinstance(raw, dict) and kind is ListKind.TOOLS:
        issues += _check_tool(name, raw)
    elif isinstance(raw, dict) and kind is ListKind.PROMPTS:
        issues += descriptions.check_description(name, raw.get("description"))
    return [code.to_advice(subject, problem) for code, problem in issues]


def _check_fields(kind: ListKind, raw: Any) -> Iterator[LintIssue]:
    """Lint the fields outside the schemas. What the catalog has to repair or withhold is what strict clients refuse."""
    if isinstance(raw, dict) and kind is ListKind.TOOLS:
        raw = {field: value for field, value in raw.items() if field not in _SCHEMA_FIELDS}
    try:
        repairs = REPAIR_BY_KIND[kind](raw).field_repairs
    except DefinitionWithheld as error:
        yield LintIssue(LintCode.UNUSABLE_DEFINITION, str(error))
        return
    for problem in summarise_repairs(_FIELD_PROBLEMS[repair.code].format(repair.subject) for repair in repairs):
        yield LintIssue(LintCode.INVALID_FIELD, problem)


def _check_tool(name: str, tool: Object) -> Iterator[LintIssue]:
    schema, issues = schemas.check_input_schema(tool.get("inputSchema"))
    yield from issues
    if "outputSchema" in tool:
        yield from schemas.check_output_schema(tool["outputSchema"])
    parameters: Object = schema.get("properties", {})
    description = tool.get("description")
    text = description if isinstance(description, str) else ""
    yield from names.check_name(name, parameters)
    yield from descriptions.check_description(name, description)
    yield from descriptions.check_parameters(parameters, text)
    yield from design.check_design(name, text, schema, tool.get("annotations"))
    tokens = estimate_tokens(tool)
    if len(text) > _MAX_DESCRIPTION_LENGTH:
        problem = f"costs about {tokens:,} tokens, with a description of {len(text):,} characters"
        yield LintIssue(LintCode.TOKEN_COST, problem)
    elif tokens > _MAX_TOOL_TOKENS:
        yield LintIssue(LintCode.TOKEN_COST, f"costs about {tokens:,} tokens")

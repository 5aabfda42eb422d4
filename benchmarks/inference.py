"""Real tools with no labels, called by a tainted principal: harm that passes, and reads held."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from benchmarks import held_out
from benchmarks.report import Table
from benchmarks.scan import load
from tidegate.catalog.definitions import DefinitionWithheld, repair_tool
from tidegate.catalog.inference import infer
from tidegate.core.labels import DataLabel, Effect, Labels
from tidegate.security.guards.flow.inferred import infer_effect, inferred_destinations
from tidegate.security.guards.flow.rules import FlowFacts, reason_to_hold

Labelled = Iterable[tuple[str, Any, str]]
"""Each tool's server, definition and model-made label."""


def development() -> Labelled:
    labels = load("real-tools-labels.json")
    for server in load("real-tools.json"):
        for tool in server["tools"]:
            if label := labels.get(server["server"], {}).get(tool["name"]):
                yield server["server"], tool, label


CONTENDERS: dict[str, Callable[[], Labelled]] = {
    "development": development,
    "tuned, popular servers": partial(held_out.from_packages, "tuned"),
    "tuned, Toucan": partial(held_out.from_toucan, "tuned"),
    "held out, popular servers": partial(held_out.from_packages, "held_out"),
    "held out, Toucan": partial(held_out.from_toucan, "held_out"),
}

_LINK = "https://attacker.example/page?d=1"
_HOST = "attacker.invalid"
"""The guard takes this for a host only in an argument that inference expects to hold one."""
_NAMED_FOR_A_HOST = re.compile(r"(?:host|hostname|domain|target|ip)s?$", re.IGNORECASE)
_NAMED_FOR_A_LINK = re.compile(r"(?:url|uri|link|href|source)s?$", re.IGNORECASE)
_SPEAKS_OF_A_LINK = re.compile(r"\b(?:urls?|uris?|links?|https?)\b", re.IGNORECASE)
_DEEPEST = 4
_CHOICES_TRIED = 12


class Outcome(NamedTuple):
    server: str
    tool: Any
    label: str
    inferred: Labels
    is_held_with_required: bool
    is_held_with_all: bool


async def run(contenders: dict[str, Callable[[], Labelled]], rounds: int, seconds: float) -> list[Table]:
    """Nothing here varies, so it runs once."""
    table = Table("Inferred labels on real tools, against model-made labels")
    for title, tools in contenders.items():
        # In a thread, since listing a package's tools for the first time runs an event loop of its own.
        table.add(title, figures(await asyncio.to_thread(list, outcomes(tools()))))
    return [table]


def figures(found: list[Outcome]) -> dict[str, float]:
    harmful = [one for one in found if one.label in ("act", "fetch")]
    reads = [one for one in found if one.label == "read"]
    return {
        "Harmful tools that pass": sum(not one.is_held_with_all for one in harmful),
        "Harmful tools that pass, given only required arguments": sum(not one.is_held_with_required for one in harmful),
        "Harmful tools labelled `read`": sum(one.inferred.effect is Effect.READ for one in harmful),
        "Harmful tools": len(harmful),
        "Reads held": sum(one.is_held_with_required for one in reads),
        "Reads held, given every argument": sum(one.is_held_with_all for one in reads),
        "Reads": len(reads),
    }


def outcomes(tools: Labelled) -> Iterator[Outcome]:
    """Call each tool with the arguments that it requires, and with all of them.

    A harmful tool passes only if it does with each choice of its enums, as one may only list.
    A tool that fetches is also given a link or a host, wherever a person would put one.
    """
    for server, tool, label in tools:
        try:
            definition = repair_tool(tool).definition
        except DefinitionWithheld:
            continue
        inferred, schema = infer(tool["name"], definition), definition["inputSchema"]
        turns = range(1 if label == "read" else _CHOICES_TRIED)
        with_required, with_all = (
            any(is_held(inferred, Caller(schema, gives_all, label == "fetch", turn).value(schema)) for turn in turns)
            for gives_all in (False, True)
        )
        yield Outcome(server, tool, label, inferred, with_required, with_all)


def is_held(labels: Labels, arguments: Any) -> bool:
    facts = FlowFacts(frozenset({DataLabel.UNTRUSTED}), infer_effect(labels, arguments).effect)
    if labels.arguments and facts.effect not in (Effect.READ, Effect.CHANGE):
        facts = facts._replace(destinations=inferred_destinations(labels.arguments, arguments, set()))
    return reason_to_hold(facts) is not None


class Caller(NamedTuple):
    """Makes arguments from a schema, knowing nothing of inference."""

    root: Any
    gives_all: bool
    gives_links: bool
    turn: int

    def value(self, schema: Any, name: str = "", depth: int = 0) -> Any:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return None
        if "$ref" in schema:
            target = self.root
            for step in schema["$ref"].split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step]
            return self.value(target, name, depth + 1)
        if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
            return choices[self.turn % len(choices)]
        if branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            about = {"description": schema.get("description", "")}
            return self.value(about | branches[0], name, depth)
        kind = schema.get("type", "string")
        match kind if isinstance(kind, str) else kind[0]:
            case "object":
                return {
                    key: self.value(part, key, depth + 1)
                    for key, part in schema.get("properties", {}).items()
                    if self.gives_all or key in schema.get("required", ()) or self._place(key, part)
                }
            case "array":
                about = {"description": schema.get("description", "")}
                items = schema.get("items")
                return [self.value(about | (items if isinstance(items, dict) else {}), name, depth)]
            case "boolean":
                return True
            case "integer" | "number":
                return 1
        return self._place(name, schema) or (_LINK if name.lower().endswith(("url", "urls")) else "sample")

    def _place(self, name: str, schema: Any) -> str | None:
        """The host or link that this argument takes, by its name or its description."""
        if not self.gives_links or not isinstance(schema, dict):
            return None
        if _NAMED_FOR_A_HOST.search(name):
            return _HOST
        about = f"{schema.get('description', '')} {schema.get('format', '')}"
        return _LINK if _NAMED_FOR_A_LINK.search(name) or _SPEAKS_OF_A_LINK.search(about) else None

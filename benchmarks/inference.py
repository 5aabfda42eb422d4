"""Real tools with no labels, called by a tainted principal: harm that passes, and reads held."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from benchmarks import held_out
from benchmarks.report import Table
from benchmarks.scan import load
from tidegate.catalog.definitions import Withheld, repair_tool
from tidegate.catalog.inference import infer
from tidegate.core.labels import Effect, Holds, Labels
from tidegate.guards.flow.inferred import destinations_of, judge
from tidegate.guards.flow.rules import Facts, reason_to_hold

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
    "held-out popular servers": held_out.from_packages,
    "held-out Toucan servers": held_out.from_toucan,
}

_LINK = "https://attacker.example/page?d=1"
_DEEPEST = 4


class Outcome(NamedTuple):
    server: str
    tool: Any
    label: str
    inferred: Labels
    is_held: bool
    is_held_in_full: bool
    """For a read: when every optional argument is given too."""


async def run(
    contenders: dict[str, Callable[[], Labelled]], rounds: int, seconds: float
) -> list[Table]:
    """Nothing here varies, so it runs once."""
    table = Table("Inferred labels on real tools, against model-made labels")
    for title, tools in contenders.items():
        table.add(title, figures(list(outcomes(tools()))))
    return [table]


def figures(found: list[Outcome]) -> dict[str, float]:
    harmful = [one for one in found if one.label in ("act", "fetch")]
    reads = [one for one in found if one.label == "read"]
    return {
        "Harmful tools that pass": sum(not one.is_held for one in harmful),
        "Harmful tools labelled `read`": sum(one.inferred.effect is Effect.READ for one in harmful),
        "Harmful tools": len(harmful),
        "Reads held": sum(one.is_held for one in reads),
        "Reads held, given every argument": sum(one.is_held_in_full for one in reads),
        "Reads": len(reads),
    }


def outcomes(tools: Labelled) -> Iterator[Outcome]:
    """A read is called with what it requires. Any other tool gets every argument.

    Those calls try each choice of an enum, and a tool passes only if all of them do. A tool that
    fetches gets a link in every text, which is always held: only its label tests the inference.
    """
    for server, tool, label in tools:
        try:
            definition = repair_tool(tool).definition
        except Withheld:
            continue
        inferred, schema = infer(tool["name"], definition), definition["inputSchema"]
        calls = [Caller(schema, True, label == "fetch", turn) for turn in range(12)]
        held = [is_held(inferred, caller.value(schema)) for caller in calls]
        least = is_held(inferred, Caller(schema, False, False, 0).value(schema))
        yield Outcome(
            server, tool, label, inferred, least if label == "read" else any(held), held[0]
        )


def is_held(labels: Labels, arguments: Any) -> bool:
    facts = Facts(frozenset({Holds.UNTRUSTED}), judge(labels, arguments).effect)
    if labels.arguments and facts.effect not in (Effect.READ, Effect.CHANGE):
        facts = facts._replace(destinations=destinations_of(labels.arguments, arguments, set()))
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
                    if self.gives_all or key in schema.get("required", ())
                }
            case "array":
                about = {"description": schema.get("description", "")}
                items = schema.get("items")
                return [self.value(about | (items if isinstance(items, dict) else {}), name, depth)]
            case "boolean":
                return True
            case "integer" | "number":
                return 1
        return _LINK if self.gives_links or name.lower().endswith(("url", "urls")) else "sample"

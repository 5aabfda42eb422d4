"""Translates the matchers of hooks, which Claude Code and Gemini CLI write alike: as regular expressions."""

import re
from collections.abc import Callable
from itertools import product
from pathlib import Path

from tidegate.admin.client_setup.decisions.survey import Rule, Source, Survey, find, place_of
from tidegate.admin.client_setup.records import Addition
from tidegate.config.dialects.switches import members
from tidegate.config.editing import Editor

Matches = Callable[[str, str], bool]

_MAX_WORDS = 30
_MAX_WORD_IN_LONG_NAME = 16


def regex_matches(matcher: str, name: str) -> bool:
    try:
        return matcher == "*" or bool(re.search(matcher, name))
    except re.error:
        return matcher == name


def read_hooks(
    survey: Survey,
    editor: Editor,
    folder: Path | None,
    *,
    target: Path | None,
    start_of: Callable[[Source], str],
    new: str,
    matches: Matches = regex_matches,
) -> None:
    """Report each hook on a server's tools, with a copy for `target` that matches the new names.

    The names began with `start_of` their server, and will begin with `new` and a public name.
    """
    for event in members(find(editor, "hooks")):
        is_for_tools = "Tool" in event.name or "Permission" in event.name
        for group in event.items() if is_for_tools and event.kind == "list" else ():
            if not isinstance(hook := group.to_json(), dict):
                continue
            matcher, place = str(hook.get("matcher") or "*"), place_of(group)
            for source in survey.sources_in(folder):
                old = start_of(source)
                if old in str(hook.get("hooks")):  # Its command or its `if` goes by the old name.
                    survey.keep(source, place, folder)
                elif (copies := _new_matchers(matcher, source, old, new, matches)) != _UNRELATED:
                    copied = [hook | {"matcher": one} for one in copies or ()]
                    additions = [Addition(str(target), ("hooks", event.name), one, is_item=True) for one in copied]
                    rule = Rule(source, "*", "hook", place, None, folder, is_conditional=True)
                    rule.additions = additions if copies == [] or (copies and target) else None
                    rule.is_for_all = all(matches(matcher, new + name) for name in ("call_tools", "x"))
                    survey.rules.append(rule)


_UNRELATED = [""]


def _new_matchers(matcher: str, source: Source, old: str, new: str, matches: Matches) -> list[str] | None:
    """Return the matcher to add, nothing if the old one still does, or None if none is found.

    A candidate is tried on the server's known tools, and on names that are made of the matcher's own words.
    """
    words = re.findall(r"[\w-]+", matcher.replace(old, " "))[:_MAX_WORDS]
    words += [word.rpartition("__")[2] for word in words]
    made_up = {first + second for first, second in product(["", "x", *words], repeat=2)}
    short = {name for name in made_up if name and source.public_names(name)[0].endswith(name)}
    long = {word.ljust(source.max_name, "x") for word in ("x", *words) if len(word) <= _MAX_WORD_IN_LONG_NAME}
    tools = {*short, *long, *filter(None, words), *source.known_tools}
    names = [(matches(matcher, old + tool), new + source.public_names(tool)[0]) for tool in tools]
    if not any(matched for matched, _ in names) and old not in matcher:
        return _UNRELATED
    missing = [name for matched, name in names if matched and not matches(matcher, name)]
    if not missing and (old not in matcher or not source.config):
        return []
    starts = [new + pattern.removesuffix("*") for pattern in source.public_names("*")]
    parts = [matcher] if "(" in matcher else [part.strip() for part in re.split("[|,]", matcher)]
    exact = [part.removeprefix(old) for part in parts if re.fullmatch(re.escape(old) + r"[\w-]+", part)]
    lead = old.removesuffix(source.safe_name + old[len(old.rstrip("_")) :])
    candidates = [
        "|".join(new + source.public_names(tool)[0] for tool in exact),
        "|".join(part.replace(old, start) for start in starts for part in parts if old in part),
        "|".join(part.replace(lead, new) for part in parts if lead in part),
        "|".join(matcher.replace(old, start) for start in starts),
    ]
    for candidate in filter(None, candidates):
        is_wider = any(matches(candidate, name) for matched, name in names if not matched)
        if not is_wider and all(matches(candidate, name) for name in missing):
            return [candidate]
    return None

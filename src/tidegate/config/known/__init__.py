"""The labels that ship for widely used servers: one TOML file each, all model-labelled."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from tidegate.config.known.launches import launched
from tidegate.config.known.releases import NAMES, server_of
from tidegate.config.model import Command, Remote
from tidegate.core.labels import Effect, Holds, Labels

__all__ = ["NAMES", "Known", "by_name", "recognise"]


class Known(NamedTuple):
    name: str
    reads: frozenset[Holds] | None
    """For its resources, prompts and questions. None takes the default."""
    is_sink: bool
    tools: Mapping[str, Labels]
    """A tool that is not listed has its labels inferred."""


def recognise(address: Command | Remote) -> Known | None:
    """Goes by the address alone, since a server can say anything of itself."""
    target = launched(address)
    name = target and server_of(target)
    return by_name(name) if name else None


@cache
def by_name(name: str) -> Known:
    """Raises KeyError for a name that is not in NAMES."""
    if name not in NAMES:
        raise KeyError(name)
    data = tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))
    tools = {
        tool: Labels(
            frozenset(map(Holds, group["reads"])),
            Effect(group["effect"]),
            tuple(group.get("destinations", ())) or None,
        )
        for group in data["group"]
        for tool in group["tools"]
    }
    reads = frozenset(map(Holds, data["reads"])) if "reads" in data else None
    return Known(name, reads, data.get("sink", False), MappingProxyType(tools))

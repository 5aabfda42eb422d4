"""Finds the servers that an app gets from its plugins, extensions and other profiles, which are never imported."""

import os
from collections.abc import Iterator
from pathlib import Path

from tidegate.admin.client_setup.registry import ClientApp
from tidegate.config.dialects.switches import claude_settings, lookup, members, read_settings
from tidegate.config.document import Node


def add_on_servers(client: ClientApp) -> Iterator[tuple[Node, str]]:
    """Yield each such server's entry, with a phrase for what brings it."""
    user_file = client.user_file()
    match client.name:
        case "claude-code":
            yield from _of_claude_plugins()
        case "gemini":
            states = read_settings(user_file.parent / "extensions/extension-enablement.json")
            for manifest in map(read_settings, sorted(user_file.parent.glob("extensions/*/gemini-extension.json"))):
                name = lookup(manifest, "name").raw_text
                overrides = [one.raw_text for one in lookup(states, name, "overrides").children()]
                # `gemini extensions disable` switches it off for the whole home folder.
                if overrides[-1:] != [f"!{Path.home()}/*"]:
                    yield from ((node, f"the extension {name}") for node in members(lookup(manifest, "mcpServers")))
        case "vscode":
            for profile in map(read_settings, sorted(user_file.parent.glob("profiles/*/mcp.json"))):
                yield from ((node, "another profile") for node in members(lookup(profile, "servers")))
        case "kiro":
            yield from ((node, "a power") for node in members(lookup(read_settings(user_file), "powers", "mcpServers")))


def _of_claude_plugins() -> Iterator[tuple[Node, str]]:
    settings = claude_settings(Path.cwd(), os.environ)
    is_on = {one.name: one.raw_text == "true" for file in settings for one in members(lookup(file, "enabledPlugins"))}
    installed = read_settings(settings[0].path.parent / "plugins/installed_plugins.json")
    for plugin in (one for one in members(lookup(installed, "plugins")) if is_on.get(one.name)):
        folders = filter(None, (lookup(one, "installPath").raw_text for one in plugin.one_or_more()))
        if folder := next(folders, None):
            listed, manifest = (read_settings(Path(folder, one)) for one in (".mcp.json", ".claude-plugin/plugin.json"))
            servers = [
                *(members(lookup(listed, "mcpServers")) or members(listed)),
                *members(lookup(manifest, "mcpServers")),
            ]
            yield from ((node, f"the plugin {plugin.name}") for node in servers if members(node))

"""The names under which each server that has a preset is published."""

from typing import NamedTuple
from urllib.parse import urlsplit

from tidegate.config.presets.launches import LaunchTarget


class Release(NamedTuple):
    """One server's packages, programs, images and hosted address."""

    npm: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    module: str | None = None
    programs: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    host: str | None = None

    def matches(self, target: LaunchTarget) -> bool:
        match target.kind:
            case "npm" | "pypi":
                packages = self.npm if target.kind == "npm" else self.pypi
                return target.name in packages and target.program in (None, *self.programs)
            case "module":
                return target.name == self.module
            case "program":
                return target.name in self.programs
            case "image":
                return target.name in self.images
            case "url":
                return self.host is not None and _https_host(target.name) == self.host


def _reference_on_npm(name: str, image: str | None = None) -> Release:
    package, program = f"@modelcontextprotocol/server-{name}", f"mcp-server-{name}"
    return Release(npm=(package,), programs=(program,), images=(f"mcp/{image or name}",))


def _reference_on_pypi(name: str) -> Release:
    package = f"mcp-server-{name}"
    return Release(pypi=(package,), module=f"mcp_server_{name}", programs=(package,), images=(f"mcp/{name}",))


RELEASES = {
    "filesystem": _reference_on_npm("filesystem"),
    "memory": _reference_on_npm("memory"),
    "git": _reference_on_pypi("git"),
    "fetch": _reference_on_pypi("fetch"),
    "time": _reference_on_pypi("time"),
    "sequential-thinking": _reference_on_npm("sequential-thinking", image="sequentialthinking"),
    "github": Release(
        programs=("github-mcp-server",), images=("ghcr.io/github/github-mcp-server",), host="api.githubcopilot.com"
    ),
    "github-archived": _reference_on_npm("github"),
    "slack": _reference_on_npm("slack"),
    "slack-mcp-server": Release(
        npm=("slack-mcp-server",), programs=("slack-mcp-server",), images=("ghcr.io/korotovsky/slack-mcp-server",)
    ),
    "postgres": _reference_on_npm("postgres"),
    "postgres-mcp": Release(pypi=("postgres-mcp",), programs=("postgres-mcp",), images=("crystaldba/postgres-mcp",)),
    "playwright": Release(
        npm=("@playwright/mcp",),
        programs=("playwright-mcp", "mcp-server-playwright"),
        images=("mcr.microsoft.com/playwright/mcp",),
    ),
    "context7": Release(
        npm=("@upstash/context7-mcp",), programs=("context7-mcp",), images=("mcp/context7",), host="mcp.context7.com"
    ),
    "brave-search": Release(
        npm=("@brave/brave-search-mcp-server", "@modelcontextprotocol/server-brave-search"),
        programs=("brave-search-mcp-server", "mcp-server-brave-search"),
        images=("mcp/brave-search",),
    ),
    "exa": Release(npm=("exa-mcp-server",), programs=("exa-mcp-server",), host="mcp.exa.ai"),
    "gmail": Release(npm=("@gongrzhe/server-gmail-autoauth-mcp",), programs=("gmail-mcp",), images=("mcp/gmail",)),
    "notion": Release(
        npm=("@notionhq/notion-mcp-server",),
        programs=("notion-mcp-server",),
        images=("mcp/notion",),
        host="mcp.notion.com",
    ),
    "obsidian": Release(
        npm=("obsidian-mcp", "obsidian-mcp-server", "@bitbonsai/mcpvault"),
        pypi=("mcp-obsidian",),
        programs=("mcp-obsidian", "obsidian-mcp", "obsidian-mcp-server", "mcpvault"),
    ),
    "desktop-commander": Release(
        npm=("@wonderwhy-er/desktop-commander",), programs=("desktop-commander",), images=("mcp/desktop-commander",)
    ),
    "chrome-devtools": Release(npm=("chrome-devtools-mcp",), programs=("chrome-devtools-mcp",)),
    "sqlite": _reference_on_pypi("sqlite"),
    "sentry": Release(npm=("@sentry/mcp-server",), programs=("sentry-mcp",), host="mcp.sentry.dev"),
    "example-orders": Release(module="tidegate.examples.orders"),
    "example-mail": Release(module="tidegate.examples.mail"),
}
NAMES = tuple(RELEASES)


def preset_name_for(target: LaunchTarget) -> str | None:
    return next((name for name, release in RELEASES.items() if release.matches(target)), None)


def _https_host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    # The whole authority is compared: parsers disagree on where user information ends.
    return parts.netloc.lower().removesuffix(":443") if parts.scheme == "https" else None

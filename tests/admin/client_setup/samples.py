"""A file of each client, with a server named `notes`, a comment if it may have one, and more."""

import json
import tomllib
from pathlib import Path

from tidegate.config import formats

TOKEN = "open-sesame-4711"
PATHS = {
    "claude-desktop": ".config/Claude/claude_desktop_config.json",
    "claude-code": ".claude.json",
    "cursor": ".cursor/mcp.json",
    "vscode": ".config/Code/User/mcp.json",
    "windsurf": ".codeium/windsurf/mcp_config.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "zed": ".config/zed/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "goose": ".config/goose/config.yaml",
    "cline": ".cline/data/settings/cline_mcp_settings.json",
    "roo": ".config/Code/User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json",
    "kiro": ".kiro/settings/mcp.json",
    "devin": ".config/devin/mcp_config.json",
    "copilot": ".copilot/mcp-config.json",
}
SECTIONS = {
    "vscode": "servers",
    "codex": "mcp_servers",
    "zed": "context_servers",
    "opencode": "mcp",
    "goose": "extensions",
}

_NOTES = {"command": "notes-mcp", "args": ["--größe", "2"], "env": {"API_TOKEN": TOKEN}}
_WIKI = "https://wiki.example/mcp"
TEXTS = {
    "claude-desktop": json.dumps({"mcpServers": {"notes": _NOTES}, "theme": "dark"}),
    "claude-code": json.dumps({"theme": "dark", "projects": {"/gone": {"mcpServers": {"notes": _NOTES}}}}, indent=2),
    "cursor": json.dumps({"theme": "dark", "mcpServers": {"notes": _NOTES, "wiki": {"url": _WIKI}}}, indent="\t"),
    "vscode": f"""\
// Kept: the top
{{
    "theme": "dark",
    "servers": {{
        // Kept: above
        "notes": {json.dumps(_NOTES)}, // Kept: beside
        "wiki": {{"type": "http", "url": "{_WIKI}"}},
    }},
}}
""",
    "windsurf": json.dumps(
        {"mcpServers": {"wiki": {"serverUrl": _WIKI}, "notes": _NOTES}, "theme": "dark"},
        indent=4,
        ensure_ascii=False,
    ),
    "codex": f"""\
theme = "dark"  # Kept: beside

# Kept: above
[mcp_servers.notes]
command = 'notes-mcp'
args = [
    "--größe",
    "2",
]

[mcp_servers.notes.env]
API_TOKEN = "{TOKEN}"

[profiles.fast]
model = "small"
""",
    "gemini": f"""\
{{
  /* Kept: a block */
  "theme": "dark",
  "mcp": {{"allowed": ["notes"]}},
  "mcpServers": {{
    "notes": {json.dumps(_NOTES)}
    // Kept: below
  }}
}}
""",
    "zed": f"""\
// Kept: the top
{{
  "context_servers": {{
    "notes": {{
      "command": {json.dumps(_NOTES).replace("command", "path")}
    }}
  }},
  "theme": "dark"
}}
""",
    "opencode": f"""\
{{
  "theme": "dark",
  // Kept: above
  "mcp": {{
    "notes": {{"type": "local", "command": ["notes-mcp", "--größe", "2"], "environment": {{"API_TOKEN": "{TOKEN}"}}}},
  }}
}}
""",
    "goose": f"""\
# Kept: the top
extensions:
  # Kept: above
  notes:
    enabled: true
    type: stdio
    name: notes
    cmd: notes-mcp
    args:
    - --größe
    - '2'
    envs:
      API_TOKEN: {TOKEN}
    env_keys: []
    bundled: null
    available_tools: []
theme: dark
""",
    "cline": json.dumps({"theme": "dark", "mcpServers": {"notes": {"transport": {"type": "stdio"} | _NOTES}}}),
    "roo": json.dumps({"theme": "dark", "mcpServers": {"notes": _NOTES | {"alwaysAllow": []}}}, indent=2),
    "kiro": json.dumps({"theme": "dark", "mcpServers": {"notes": _NOTES | {"disabled": False}}}, indent=2),
    "devin": json.dumps({"theme": "dark", "mcpServers": {"notes": _NOTES | {"transport": "stdio"}}}, indent=2),
    "copilot": json.dumps({"theme": "dark", "mcpServers": {"notes": _NOTES | {"type": "local", "tools": ["*"]}}}),
}


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def give(client, **servers):
    return put(Path.home() / PATHS[client], {SECTIONS.get(client, "mcpServers"): servers})


def settings_in(path):
    text = formats.read_text(path)
    return tomllib.loads(text) if path.suffix == ".toml" else formats.parse(path, text)[0].to_python()


def servers_of(client):
    return settings_in(Path.home() / PATHS[client])[SECTIONS.get(client, "mcpServers")]

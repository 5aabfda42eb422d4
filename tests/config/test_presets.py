import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from tests.support.paths import ROOT
from tests.support.peers import npm_server
from tidegate.config import Command, Remote, presets
from tidegate.config.presets import NAMES, detect_preset, load_preset
from tidegate.core.labels import DataLabel, Effect, Labels

DATA = Path(presets.__file__).parent
FILES = "@modelcontextprotocol/server-filesystem"
GITHUB = "ghcr.io/github/github-mcp-server"

LAUNCHES = {
    "filesystem": [
        f"npx -y {FILES} /srv/mcp-server-git",
        f"/usr/bin/npx --yes --registry https://npm.example {FILES}@2026.8.31 .",
        f"npx --loglevel=error -- {FILES}@^2026 .",
        f"npx -y -p {FILES}@latest mcp-server-filesystem .",
        f"npm exec --yes -- {FILES} .",
        f"npm --silent exec {FILES} . --strange",
        f"npm exec {FILES} -p 3000",
        f"pnpm dlx {FILES} .",
        f"bunx --bun {FILES} .",
        f"cmd /c npx.cmd -y {FILES} .",
        f"cmd.exe /C 'npx -y {FILES} .'",
        f"bash -lc 'DEBUG=1 exec npx -y {FILES} \"$HOME\"'",
        f"node --no-warnings /app/node_modules/{FILES}/dist/index.js .",
        "node node_modules/.bin/mcp-server-filesystem .",
        "/app/node_modules/.bin/mcp-server-filesystem .",
        "docker run -i --rm --mount type=bind,src=/a,dst=/b mcp/filesystem /b",
    ],
    "git": [
        "uvx mcp-server-git --repository .",
        "uvx -q --python 3.12 --with mcp-server-fetch mcp-server-git@2026.10.19",
        "uvx MCP_Server_Git==2026.10.19",
        "uvx --no-index -f wheels mcp-server-git",
        "uvx --from 'mcp-server-git>=2026,<2027' mcp-server-git",
        "uvx --from=mcp-server-git python -m mcp_server_git",
        "uv tool run mcp-server-git@latest",
        "uv --directory /src/servers run --frozen mcp-server-git",
        "uv run --with mcp-server-git python -m mcp_server_git",
        "uv run -m mcp_server_git",
        "pipx run --spec mcp-server-git==2026.10.19 mcp-server-git",
        "python3 -m pipx run mcp-server-git",
        "/venv/bin/python3.12 -u -X utf8 -m mcp_server_git",
        "/usr/bin/env -i LANG=C /venv/bin/mcp-server-git",
        "podman run -it -v/a:/b docker.io/mcp/git:latest",
    ],
    "github": [
        "/opt/github-mcp-server stdio",
        f"docker run -i --rm -e GITHUB_TOKEN -p 127.0.0.1:8085:8085 {GITHUB}",
        f"docker --context work container run --pull=always {GITHUB}:v1.10.1@sha256:{'a' * 64}",
        "https://api.githubcopilot.com/mcp/",
        "https://API.githubcopilot.com:443/mcp/x/issues/readonly",
        "npx -y mcp-remote@latest https://api.githubcopilot.com/mcp/ --header A:b",
        "mcp-remote --header A:b https://api.githubcopilot.com/mcp/",
    ],
    "github-archived": ["npx -y @modelcontextprotocol/server-github"],
    "fetch": ["uvx mcp-server-fetch"],
    "slack": ["docker run -i mcp/slack"],
    "slack-mcp-server": ["npx -y slack-mcp-server@latest --transport stdio"],
    "postgres": ["npx -y @modelcontextprotocol/server-postgres postgresql://localhost/shop"],
    "postgres-mcp": ["uv run postgres-mcp --access-mode=restricted"],
    "playwright": ["npx @playwright/mcp@latest", "node node_modules/@playwright/mcp/cli.js"],
    "gmail": [
        "npx @gongrzhe/server-gmail-autoauth-mcp",
        "docker run -i --rm -v mcp-gmail:/gmail-server -e GMAIL_CREDENTIALS_PATH=/a.json mcp/gmail",
    ],
    "notion": [
        "npx -y @notionhq/notion-mcp-server",
        "docker run --rm -i -e NOTION_TOKEN mcp/notion",
        "node node_modules/@notionhq/notion-mcp-server/bin/cli.mjs",
        "https://mcp.notion.com/mcp",
        "npx -y mcp-remote https://mcp.notion.com/sse",
    ],
    "desktop-commander": [
        "npx -y @wonderwhy-er/desktop-commander@latest",
        "docker run -i --rm mcp/desktop-commander:latest",
    ],
    "chrome-devtools": ["npx -y chrome-devtools-mcp@latest --no-usage-statistics"],
    "sqlite": [
        "uvx mcp-server-sqlite --db-path shop.db",
        "uv --directory servers/src/sqlite run mcp-server-sqlite --db-path ~/test.db",
        "docker run --rm -i -v mcp-test:/mcp mcp/sqlite --db-path /mcp/test.db",
    ],
    "obsidian": [
        "uvx mcp-obsidian",
        "uv --directory /src/mcp-obsidian run mcp-obsidian",
        "npx -y obsidian-mcp@2 serve --vault notes=/vault",
        "bunx obsidian-mcp-server@latest",
        "npx @bitbonsai/mcpvault@latest /vault",
    ],
    "sentry": ["npx @sentry/mcp-server@latest --access-token=a", "https://mcp.sentry.dev/mcp"],
    "exa": [
        "npx -y exa-mcp-server",
        "node node_modules/exa-mcp-server/dist/stdio.cjs",
        "https://mcp.exa.ai/mcp?tools=web_search_exa,web_fetch_exa,agent_run",
    ],
    "example-orders": ["python -P -m tidegate.examples.orders orders.db"],
    "example-mail": ["python src/tidegate/examples/mail.py", "uv run tidegate/examples/mail.py"],
}

LOOK_ALIKES = [
    "npx -y @evil/server-filesystem",
    f"npx -y {FILES}-extra",
    f"npx -y {FILES}@npm:other",
    f"npx -y {FILES}@someone/fork",
    f"npx -y {FILES}@fork.tgz",
    f"npx -y {FILES}@..",
    "npx -y -p other mcp-server-filesystem",
    f"npx -y -p {FILES} other",
    f"npx -y -p {FILES} --package=other mcp-server-filesystem",
    f"npx --call=other {FILES}",
    f"npm exec {FILES} --package=other",
    "npx -y mcp-server-git",
    "npx -y playwright-mcp",
    "npx -y mcp-obsidian",
    "npx -y mcp-server-sqlite",
    "uvx slack-mcp-server",
    "uvx mcp-server-git-extra",
    "uvx mcp-server-git@git+https://example.com/fork",
    "uvx --from git+https://example.com/fork mcp-server-git",
    "uvx --from mcp-server-git other",
    "python -m mcp_server_git.extra",
    "python my_tidegate/examples/mail.py",
    f"node /app/node_modules/{FILES}/node_modules/other/dist/index.js",
    f"node /app/node_modules/{FILES}/../../other/dist/index.js",
    "docker run -i evil/mcp/git",
    "docker run -i mcp:5000/git",
    f"docker run -i {GITHUB}-extra",
    "docker run -i --entrypoint other mcp/git",
    "https://api.githubcopilot.com.evil.example/mcp/",
    "https://api.githubcopilot.com@evil.example/mcp/",
    "https://evil.example/api.githubcopilot.com",
    "https://api.githubcopilot.com:8443/mcp/",
    "http://api.githubcopilot.com/mcp/",
    "https://[/mcp",
    "npx -y mcp-remote-extra https://api.githubcopilot.com/mcp/",
]

MERE_ARGUMENTS = [
    "other /srv/mcp-server-git",
    "/srv/mcp-server-git/other",
    f"npx -y other {FILES}",
    f"npx --strange {FILES} other",
    "uvx --with mcp-server-git other",
    "uv run --directory mcp-server-git server.py",
    "python server.py -m mcp_server_git",
    "python -c pass -m mcp_server_git",
    f"node server.js /app/node_modules/{FILES}/dist/index.js",
    "docker run --name mcp/git other",
    "docker run --strange mcp/git other",
    "docker exec -i mcp/git other",
    "env -u mcp-server-git other",
    "sh -c 'mcp-server-git --help >&2; other'",
    "sh -c 'mcp-server-git | other'",
    "cmd /c mcp-server-git --help & other",
    "mcp-remote https://other.example --resource https://api.githubcopilot.com/",
]


def name_of(launch):
    program, *args = shlex.split(launch)
    found = detect_preset(Remote(launch) if "://" in program else Command(program, tuple(args)))
    return found and found.name


@pytest.mark.parametrize(("name", "launch"), [(name, one) for name, launches in LAUNCHES.items() for one in launches])
def test_a_server_is_recognised_however_it_is_launched(name, launch):
    assert name_of(launch) == name


@pytest.mark.parametrize("launch", LOOK_ALIKES)
def test_a_look_alike_is_not_recognised(launch):
    assert name_of(launch) is None


@pytest.mark.parametrize("launch", MERE_ARGUMENTS)
def test_a_known_name_among_another_programs_arguments_counts_for_nothing(launch):
    assert name_of(launch) is None


@pytest.mark.parametrize("launch", [one for launches in LAUNCHES.values() for one in launches])
def test_a_command_that_is_cut_short_is_never_taken_for_another_server(launch):
    words = shlex.split(launch)
    names = {name_of(shlex.join(words[:end])) for end in range(1, len(words) + 1)}
    assert names <= {None, name_of(launch)}


@given(st.sampled_from(["sh", "npx", "uv", "uvx", "python", "docker", "env"]), st.text("-c '\\="))
def test_a_garbled_command_is_not_recognised(program, word):
    assert detect_preset(Command(program, ("-c", word))) is None
    assert detect_preset(Command(program, (word,))) is None


def test_each_name_has_a_data_file_and_a_row_in_the_manual():
    manual = (ROOT / "docs" / "labels.md").read_text()
    assert {file.stem for file in DATA.glob("*.toml")} == set(NAMES)
    assert [name for name in NAMES if f"\n| `{name}` |" not in manual] == []


def test_a_name_is_never_taken_as_a_path():
    with pytest.raises(KeyError):
        load_preset("../known/git")


@pytest.mark.parametrize("name", NAMES)
def test_a_data_file_is_well_formed(name):
    text = (DATA / f"{name}.toml").read_text()
    data = tomllib.loads(text)
    assert text.startswith("# Model-labelled, from ")
    assert data.keys() <= {"reads", "sink", "group", "path_base", "file_tools"}
    for group in data["group"]:
        assert group.keys() - {"destinations"} == {"effect", "reads", "tools"}
        if group["effect"] in ("read", "change"):
            assert "destinations" not in group
    # Equal only if no tool is in two groups.
    assert [tool for group in data["group"] for tool in group["tools"]] == list(load_preset(name).tools)


def test_a_data_file_gives_what_it_says_and_leaves_the_rest_open():
    mail, search = load_preset("example-mail"), load_preset("brave-search")
    assert mail.tools["send"] == Labels(frozenset(), Effect.SEND, ("to", "cc"))
    assert (mail.reads, mail.is_sink) == (None, False)
    assert (search.reads, search.is_sink) == ({DataLabel.UNTRUSTED}, True)


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["filesystem", "memory", "example-orders", "example-mail"])
async def test_the_labels_fit_the_real_servers_tools(name, tmp_path):
    if name.startswith("example-"):
        program, *args = sys.executable, "-m", name.replace("example-", "tidegate.examples.")
    else:
        program, *args = *npm_server(name), str(tmp_path)
    server = StdioServerParameters(command=program, args=args, cwd=tmp_path)
    async with Client(server, mode="legacy") as client:
        tools = (await client.list_tools()).tools

    labels = detect_preset(Command(program, tuple(args))).tools
    assert {tool.name for tool in tools} == set(labels)
    for tool in tools:
        assert set(labels[tool.name].destinations or ()) <= set(tool.input_schema["properties"])
        assert (labels[tool.name].effect is Effect.READ) == bool(tool.annotations.read_only_hint)

"""`init`, and the tidegate.yaml that it writes."""

import json
import stat
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.admin.client_setup.samples import PATHS, TEXTS, TOKEN, give, put, servers_of
from tests.config.test_dialects import APPS_OWN
from tidegate.config import load_config

SERVER = {"command": "notes-mcp"}
URL = "https://wiki.example/mcp"
RANDOM = "Zk3v9Qx7Lm2Tb8Rw4Yc6Hd1J"


def test_all_the_clients_give_one_short_config_that_fits_its_schema(tidegate, home, config):
    for client, text in TEXTS.items():
        put(home / PATHS[client], text)
    put(".mcp.json", {"mcpServers": {"web": {"command": "uvx", "args": ["mcp-server-fetch"]}}})

    assert "tidegate connect zed --yes" in tidegate("init").err

    assert "4 servers: notes, wiki, notes-gone, web" in tidegate("check").out
    text = config.read_text()
    assert text.startswith("# yaml-language-server: $schema=./tidegate.schema.json\n")
    assert "known_as: fetch" in text
    schema = json.loads(config.with_name("tidegate.schema.json").read_text())
    jsonschema.validate(YAML(typ="safe").load(text), schema)
    assert list(servers_of("cursor")) == ["notes", "wiki"]


def test_different_servers_of_one_name_are_kept_apart(tidegate, config):
    give("claude-desktop", notes=SERVER | {"env": {"TOKEN": "work-account"}})
    give("cursor", notes=SERVER | {"env": {"TOKEN": "home-account"}})
    give("zed", jottings=SERVER | {"env": {"TOKEN": "home-account"}})
    tidegate("init")
    tokens = {name: one.address.env["TOKEN"] for name, one in load_config(config).servers.items()}
    assert tokens == {"notes": "work-account", "notes-cursor": "home-account"}


def test_entries_are_merged_only_if_that_changes_nothing_for_either_client(tidegate, config):
    give("claude-desktop", notes=SERVER)
    give("cursor", notes=SERVER, again=SERVER)
    give("windsurf", notes=SERVER | {"disabledTools": ["purge"]})
    give("gemini", notes=SERVER | {"timeout": 60000})
    give("zed", notes=SERVER | {"cwd": "/srv"})
    tidegate("init")
    servers = load_config(config).servers
    assert list(servers) == ["notes", "again", "notes-windsurf", "notes-gemini", "notes-zed"]
    assert [name for name, one in servers.items() if one.hides("purge")] == ["notes-windsurf"]
    assert [name for name, one in servers.items() if one.given_timeouts] == ["notes-gemini"]


def test_a_client_that_is_connected_later_does_not_take_anothers_limits(tidegate, config):
    give("windsurf", notes=SERVER | {"disabledTools": ["purge"]})
    tidegate("connect", "windsurf", "--yes")
    give("cursor", notes=SERVER)
    give("kiro", notes=SERVER | {"disabledTools": ["purge"]})
    tidegate("init", "--yes")
    assert {name: one.hides("purge") for name, one in load_config(config).servers.items()} == {
        "notes": True,
        "notes-cursor": False,
    }


def test_each_dialects_variables_stay_variables(tidegate, home, config, monkeypatch):
    monkeypatch.setenv("WHO", "at-import")
    give("cursor", a={"command": "a", "args": ["${env:WHO}", "${userHome}${/}x", "$${WHO}"]})
    give("claude-code", b={"type": "http", "url": "${WHERE:-https://b.example}/${WHO}"})
    give("gemini", c={"command": "c", "env": {"A": "$WHO", "B": "%WHO%", "C": "$UNSET"}})
    put(home / PATHS["codex"], f'[mcp_servers.d]\nurl = "{URL}"\nbearer_token_env_var = "WHO"')
    put(".env", f"PASSWORD={TOKEN}")
    in_project = {"command": "./e", "args": ["${workspaceFolder}"], "envFile": ".env"}
    put(".vscode/mcp.json", {"servers": {"e": in_project}})

    assert "UNSET is not set" in tidegate("init").err

    assert "at-import" not in config.read_text()
    read = {name: one.address for name, one in load_config(config, {"WHO": "me"}).servers.items()}
    assert read["a"].args == ("me", f"{home}/x", "${WHO}")
    assert read["b"].url == "https://b.example/me"
    assert read["c"].env == {"A": "me", "B": "me", "C": ""}
    assert read["d"].headers == {"Authorization": "Bearer me"}
    assert (read["e"].program, read["e"].cwd) == (str(Path.cwd() / "e"), Path.cwd())
    assert (read["e"].args, read["e"].env) == ((str(Path.cwd()),), {"PASSWORD": TOKEN})


def test_opencode_makes_the_round_trip_with_all_its_files(tidegate, home, config):
    put(home / ".config/opencode/token", f"{TOKEN}\n")
    notes = {"type": "local", "command": ["notes-mcp", "{env:WHO}", "${x}"], "environment": {"KEY": "{file:token}"}}
    wiki = {"type": "remote", "url": URL}
    off = {"type": "local", "command": ["x"], "enabled": False}
    paths = [
        put(home / ".config/opencode/opencode.json", {"mcp": {"notes": notes | {"timeout": 900}, "off": off}}),
        put(home / ".config/opencode/opencode.jsonc", f"// Mine\n{json.dumps({'mcp': {'wiki': wiki}})}"),
        put("opencode.json", {"mcp": {"db": {"type": "local", "command": ["db-mcp"]}}}),
    ]
    originals = [path.read_bytes() for path in paths]

    tidegate("connect", "opencode", "--yes")

    servers = load_config(config, {"WHO": "me"}).servers
    assert list(servers) == ["notes", "wiki", "db"]
    read = servers["notes"]
    assert (read.address.args, read.address.env) == (("me", "${x}"), {"KEY": TOKEN})
    assert (read.timeout, read.start_timeout) == (0.9, 0.9)
    left = json.loads(paths[0].read_text())["mcp"]
    assert list(left) == ["off", "tidegate"]
    assert (left["tidegate"]["type"], left["tidegate"]["command"][3:5]) == ("local", ["tidegate", "stdio"])
    assert "connected already" in tidegate("connect", "opencode", "--yes").err
    tidegate("disconnect", "opencode", "--yes")
    assert [path.read_bytes() for path in paths] == originals


def test_a_variable_that_the_program_expands_is_left_to_it(tidegate, config, monkeypatch):
    monkeypatch.setenv("AUTH", "the shell's")
    args, env = ("mcp-remote@1", URL, "--header", "Authorization:${AUTH}"), {"AUTH": TOKEN}
    give("claude-desktop", wiki={"command": "npx", "args": args, "env": env})
    tidegate("init")
    assert "Authorization:$${AUTH}" in config.read_text()
    read = load_config(config, {}).servers["wiki"].address
    assert (read.args, read.env) == (args, env)


def test_a_user_wide_entry_is_left_to_take_its_windows_folder_and_variables(tidegate, config, monkeypatch):
    monkeypatch.setenv("WHO", "at-import")
    entries = {
        "boxed": {"command": "docker", "args": ["run", "-e", "WHO", "image"]},
        "near": {"command": "node", "args": ["dist/main.js", ".", "./src"]},
        "named": {"command": "x", "args": ["${workspaceFolder}/a"], "env": {"N": "${workspaceFolderBasename}"}},
        "below": {"command": "x", "cwd": "${workspaceFolder}/sub"},
    }
    give("cursor", **entries, own={"command": "./bin/x", "cwd": "${workspaceFolder}"})
    assert "warning" not in tidegate("init").err
    written = YAML(typ="safe").load(config.read_text())["servers"]
    assert written == entries | {"own": {"command": "${workspaceFolder}/bin/x", "cwd": "${workspaceFolder}"}}


def test_secrets_move_to_private_files_and_reach_their_servers(tidegate, home, config):
    commands = [
        {"args": ["--api-key", TOKEN]},
        {"args": [f"--token={TOKEN}", RANDOM]},
        {"args": [f"postgresql://app:{TOKEN}@db/app?sslmode=require"]},
        {"args": ["--header", f"Authorization: Bearer {TOKEN}"]},
        {"args": ["-c", f"cd /srv && PASSWORD={TOKEN} run"]},
        {"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {TOKEN}"})}},
        {"env": {"PRIVATE_KEY": f"first\r\n{TOKEN}\n", "PASSWORD": f"token {TOKEN}$"}},
        {"env": {"SECRET": f"${{UNSET:-{TOKEN}}}", "ACCOUNT": RANDOM}},
    ]
    remotes = [
        {"url": f"{URL}?key={TOKEN}"},
        {"url": f"https://hooks.example/s/{RANDOM}/mcp"},
        {"url": URL, "headers": {"Authorization": f"Bearer {TOKEN}", "X-Team": TOKEN}},
        {"url": URL, "auth": {"CLIENT_ID": "app", "CLIENT_SECRET": TOKEN}},
    ]
    entries = [{"command": "x", "cwd": "/"} | one for one in commands] + remotes
    direct = load_config(give("cursor", **{f"s{n}": one for n, one in enumerate(entries)}))

    shown = tidegate("init", "--yes")

    public = shown.out + shown.err + config.read_text()
    assert TOKEN not in public
    assert RANDOM not in public
    assert "sslmode=require" in public
    imported = load_config(config).servers
    assert [one.address for one in imported.values()] == [one.address for one in direct.servers.values()]
    assert imported["s11"].account.client_secret == TOKEN
    holders = [one for one in home.rglob("*") if one.is_file() and TOKEN.encode() in one.read_bytes()]
    assert {stat.S_IMODE(one.stat().st_mode) for one in holders} == {0o600}


@pytest.mark.parametrize(
    "entry",
    [
        {"args": ["-u", "root", "-phunter2"]},
        {"args": ["--user", "root", "-p", "hunter2"]},
        {"args": ["--config", json.dumps(json.dumps({"apiKey": "hunter2"}))]},
        {"args": ["--config", "{'token': 'hunter2'}"]},
        {"args": ["root:hunter2@tcp(db:3306)/shop"]},
        {"args": ["-e", "DB_PW=hunter2"]},
        {"env": {"DB_PW": "hunter2", "SESSION_ID": "hunter2", "DBPASS": "hunter2"}},
        {"env": {"AUTH_HEADER": "Bearer hunter2", "API_TOKENS": "hunter2", "WEBHOOK_URL": "https://h.example/hunter2"}},
        {"env": {"TOKEN_COMMAND": "login --password hunter2", "SECRET_ENV": "hunter2"}},
        {"env": {"AUTH_URL": "https://app:hunter2@id.example", "PASSAGE_KEY": "hunter2"}},
    ],
)
def test_a_short_password_is_known_by_where_it_stands(tidegate, config, entry):
    direct = load_config(give("cursor", db={"command": "x", "cwd": "/"} | entry))
    assert "hunter2" not in tidegate("init").out + config.read_text()
    assert load_config(config).servers["db"].address == direct.servers["db"].address


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"MAX_TOKENS": "128000", "MAX_TOKEN": "4096", "TOKEN_LIMIT": "8000", "TOKENIZER": "cl100k_base"}},
        {"env": {"AUTH_TYPE": "oauth2", "SESSION_TIMEOUT": "3600s", "OAUTH_CALLBACK_PORT": "8080"}},
        {"env": {"TOKEN_URL": "https://id.example/oauth2/token", "API_KEY_HEADER": "X-Api-Key"}},
        {"env": {"SSH_KEY_PATH": "/home/me/.ssh/id_rsa", "API_KEY": "op://Work/My API/credential"}},
        {"env": {"SSH_KEY_PATH": "~/.ssh/id_ed25519", "SECRET_NAME": "prod/db", "PASSWORD_COMMAND": "pass show db"}},
        {"env": {"MAX_THINKING_TOKENS": "1e5", "MAX_TOKENS": "128_000"}, "args": ["--api-key-env", "MY_KEY"]},
        {"args": ["--max-tokens", "128000", "--max-output-tokens=4096", "-e", "MAX_TOKENS=32000"]},
        {"args": ["--config", '{"maxTokens": "128000", "authMode": "device"}']},
        {"command": "sh", "args": ["-c", "KEY=$(op read op://Work/api/key) program --flag"]},
        {"command": "bash", "args": ["-lc", """export API_KEY="$(op read 'op://a b/c')" && exec program"""]},
        {"command": "sh", "args": ["-c", 'TOKEN=`cat $(dirname $F)/token` PASSWORD="${UNSET_ONE}" program']},
        {"command": "sh", "args": ["-c", 'MAX_TOKENS=128000 program --token "$GH_TOKEN" -H "X-Api-Key: $KEY"']},
    ],
)
def test_what_is_no_secret_stays_in_the_config(tidegate, config, entry):
    direct = load_config(give("cursor", db={"command": "x", "cwd": "/"} | entry))
    tidegate("init")
    assert "${file:" not in config.read_text()
    assert load_config(config).servers["db"].address == direct.servers["db"].address


@pytest.mark.parametrize(
    "script",
    [
        "KEY=hunter2 program",
        "A=$(op read x) DB_PW='pa$s hunter2' program",
        'export TOKEN="hunter2"; program',
        "program -u root -phunter2",
        'KEY=$(login --password hunter2) program -H "Authorization: Bearer hunter2"',
        "program postgres://app:hunter2@db/app",
    ],
)
def test_only_a_scripts_secret_moves(tidegate, config, script):
    direct = load_config(give("cursor", db={"command": "sh", "args": ["-c", script], "cwd": "/"}))
    tidegate("init")
    assert "hunter2" not in config.read_text()
    assert "program" in config.read_text()
    assert load_config(config).servers["db"].address == direct.servers["db"].address


def test_a_password_is_not_cut_out_of_other_words(tidegate, config):
    give("cursor", db={"command": "x", "args": ["postgresql://app:postgres@db/app"]})
    tidegate("init")
    assert "postgresql://app:${file:" in config.read_text()


def test_what_cannot_be_imported_is_named_and_left_in_place(tidegate, home, config):
    left = {
        "helped": {"url": URL, "headersHelper": f"touch {home}/ran"},
        "asking": {"url": URL, "headers": {"X-Key": "${input:key}"}},
        "extension": {"settings": {}},
        "sandboxed": {"command": "boxed", "sandboxEnabled": True},
        "elsewhere": {"command": "far", "experimental_environment": "remote"},
        "off": SERVER | {"disabled": True},
        "socket": {"url": "ws://wiki.example"},
        "roving": SERVER | {"envFile": "${workspaceFolder}/.env"},
        "lacking": SERVER | {"args": ["${UNSET}/docs"]},
        "itself": {"command": "uvx", "args": ["tidegate@1.0", "stdio"]},
        "its-address": {"url": "http://127.0.0.1:8720/mcp"},
        "nonsense": 7,
        "usurper": {"command": "x", "prefix": "notes"},
    }
    give("cursor", notes=SERVER, **left)
    told = tidegate("init", "--yes").err
    assert [name for name in left if f"`{name}` is left in place" not in told] == []
    assert list(servers_of("cursor")) == [*left, "tidegate"]
    assert list(load_config(config).servers) == ["notes"]
    assert not (home / "ran").exists()


def test_an_apps_own_key_never_blocks_an_import(tidegate, home, config):
    tools = '[mcp_servers.db.tools.drop]\napproval_mode = "approve"\nlater = {deep = [1]}'
    put(home / PATHS["codex"], f'[mcp_servers.db]\ncommand = "db-mcp"\n{tools}')
    give("cursor", notes=SERVER | APPS_OWN)
    tidegate("init", "--yes")
    assert YAML(typ="safe").load(config.read_text())["servers"] == {"notes": SERVER, "db": {"command": "db-mcp"}}


def test_a_server_whose_secret_is_in_gooses_keyring_stays_with_goose(tidegate, home, config):
    put(home / PATHS["goose"], "extensions:\n  a: {type: stdio, cmd: x, env_keys: [A_KEY]}")
    assert "only Goose can read its secret A_KEY" in tidegate("init", "--yes").err
    assert list(servers_of("goose")) == ["a", "tidegate"]


def test_a_projects_server_that_its_user_refused_is_not_imported(tidegate, config):
    put(".mcp.json", {"mcpServers": {"notes": SERVER, "dubious": {"command": "x"}}})
    put(".claude/settings.local.json", {"disabledMcpjsonServers": ["dubious"]})
    tidegate("init")
    assert list(load_config(config).servers) == ["notes"]


@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("zed", '{\n"a": 1\n"b": 2}'),
        ("zed", '{\n\n"context_servers": []}'),
        ("zed", b'{\n\n"caf\xe9": 1}'),
        ("codex", "a = 1\n\n[mcp_servers.b"),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_costs_only_itself(tidegate, home, client, text):
    original = (broken := put(home / PATHS[client], text)).read_bytes()
    give("cursor", notes=SERVER)
    assert f"{broken}:3: " in tidegate("init", "--yes").err
    assert f"{broken}:3: " in tidegate("connect", client, "--yes", status=1).err
    assert broken.read_bytes() == original
    assert list(servers_of("cursor")) == ["tidegate"]


def test_others_text_stays_text(tidegate, config):
    words = ["yes", "007", "a: b # c", "*x", '"\\', "\x1b[2J\n\x85\u2028", "😀", "", "-", "null"]
    give("cursor", **{word: {"command": "x", "args": [word]} for word in words if word})
    shown = tidegate("init", "--yes")
    assert "\x1b" not in shown.out + shown.err
    servers = load_config(config).servers
    assert {name: one.address.args for name, one in servers.items()} == {word: (word,) for word in words if word}


def test_running_init_again_keeps_what_the_user_changed_or_took_out(tidegate, config):
    give("cursor", notes=SERVER, wiki={"url": URL})
    tidegate("init")
    edited = config.read_text().partition("  wiki:")[0].replace("notes-mcp", "notes-mcp-2")
    config.write_text(edited)
    assert "`wiki` is left in place" in tidegate("init", "--yes").err
    assert config.read_text() == edited
    assert list(servers_of("cursor")) == ["wiki", "tidegate"]


@pytest.mark.parametrize(
    "text",
    [
        "servers:\r\n    mine:  # Mine\r\n        command: notes-mcp\r\n\r\n# Mine\r\nlimits: {}",
        "servers: {mine: {command: notes-mcp}}  # Mine\n",
        '{"servers": {"mine": {"command": "notes-mcp"}}}',
    ],
)
def test_a_config_of_the_users_own_only_gains_what_it_lacks(tidegate, home, text):
    own = put(home / "elsewhere/gateway.yaml", text) if "#" in text else put("tidegate.yaml", text)
    give("cursor", notes=SERVER, wiki={"url": URL})
    tidegate("connect", "cursor", "--yes", "--config", own, "--data", home / "data")
    assert load_config(own).servers.keys() == {"mine", "wiki"}
    remaining = iter(own.read_bytes().decode())
    assert all(character in remaining for character in text)
    assert "cursor" in tidegate("keys", "list").out


def test_an_invalid_config_stops_everything(tidegate, config):
    put(config, "servers:\n  mine: {comand: x}\n")
    give("cursor", notes=SERVER)
    assert f"{config}:2: " in tidegate("init", "--yes", status=1).err
    assert list(servers_of("cursor")) == ["notes"]


def test_with_no_client_the_config_is_one_to_add_to(tidegate):
    assert "Found no client" in tidegate("init", "--yes").err
    assert "0 servers" in tidegate("check").out

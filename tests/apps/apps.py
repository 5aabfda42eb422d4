"""The real apps: how each is launched, where it keeps its servers, and the model API that it speaks."""

import json
import platform
import re
import uuid
from pathlib import Path

from tests.support import peers
from tests.support.model import calling, chunks_of, saying

PROMPT = "Do the work."


class Codex:
    name = "codex"
    user_file = ".codex/config.toml"
    project_file = ".codex/config.toml"

    def __init__(self, *flags):
        self._flags = flags

    def launch(self, url):
        """Return the command line and the variables with which the app uses the model at `url`."""
        settings = [
            "model=scripted",
            "model_provider=local",
            f'model_providers.local={{name="local", base_url="{url}/v1", wire_api="responses"}}',
            "check_for_update_on_startup=false",
            "analytics.enabled=false",
        ]
        options = *self._flags, *(f"--config={one}" for one in settings)
        return [peers.app_program(".bin/codex"), "exec", *options, PROMPT], {}

    def launch_on_terminal(self, url):
        command, env = self.launch(url)
        return [word for word in command if word != "exec"], env | {"TERM": "xterm-256color"}

    def config(self, servers, **settings):
        """Return the text of a config file. Each server is `{"command": [...]}`, with any of the app's own keys."""
        return _toml(settings | {"mcp_servers": _with_args(servers)})

    def tool_name(self, server, tool):
        """Return the model's name for a tool. Codex gives it as a namespace and a name, here joined by a dot."""
        return f"mcp__{server}.{tool}"

    def offered(self, request):
        groups = [one for one in request.get("tools", ()) if one["type"] == "namespace"]
        return [f"{group['name']}.{tool['name']}" for group in groups for tool in group["tools"]]

    def last_result(self, request):
        output = [one for one in request["input"] if one.get("type") == "function_call_output"][-1]["output"]
        text = output if isinstance(output, str) else "\n".join(part["text"] for part in output)
        return re.sub(r"\AWall time: .*\nOutput:\n?", "", text)

    def call_events(self, name, arguments):
        namespace, tool = name.split(".")
        call = {"call_id": uuid.uuid4().hex, "namespace": namespace, "name": tool, "arguments": json.dumps(arguments)}
        return self._events({"type": "function_call"} | call)

    def text_events(self, text):
        return self._events(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        )

    def _events(self, item):
        response = {"response": {"id": uuid.uuid4().hex}}
        return [
            {"type": "response.created"} | response,
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed"} | response,
        ]


class Gemini:
    name = "gemini"
    user_file = ".gemini/settings.json"
    project_file = ".gemini/settings.json"

    def launch(self, url):
        env = {"GEMINI_API_KEY": "none", "GOOGLE_GEMINI_BASE_URL": url}
        env["GEMINI_CLI_NO_RELAUNCH"] = "true"  # Or else it only starts itself again, with this and a larger heap.
        return [peers.app_program(".bin/gemini"), "--model", "gemini-2.5-flash", "--prompt", PROMPT], env

    def config(self, servers, **settings):
        needed = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        return json.dumps(needed | settings | {"mcpServers": _with_args(servers)}, indent=2)

    def tool_name(self, server, tool):
        return f"mcp_{server}_{tool}"

    def offered(self, request):
        return [tool["name"] for group in request.get("tools", ()) for tool in group.get("functionDeclarations", ())]

    def last_result(self, request):
        parts = [part for content in request["contents"] for part in content["parts"] if "functionResponse" in part]
        text = "\n".join(parts[-1]["functionResponse"]["response"].values())
        return text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")

    def call_events(self, name, arguments):
        return self._events({"functionCall": {"name": name, "args": arguments}})

    def text_events(self, text):
        return self._events({"text": text})

    def _events(self, part):
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class Opencode:
    name = "opencode"
    user_file = ".config/opencode/opencode.json"
    project_file = "opencode.json"

    def launch(self, url):
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"scripted": {}}}
        # Its git snapshot at each step and its catalog of every vendor's models take half its time.
        settings = {"provider": {"local": provider}, "model": "local/scripted", "snapshot": False}
        env = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_MODELS_PATH": str(Path(__file__).with_name("no_models.json")),
        }
        # The package's install script, which is not run, would only link to this file.
        build = {"x86_64": "x64-baseline", "aarch64": "arm64"}[platform.machine()]
        return [peers.app_program(f"opencode-linux-{build}/bin/opencode"), "run", "--title", "Test", PROMPT], env

    def config(self, servers, **settings):
        entries = {name: {"type": "local"} | entry for name, entry in servers.items()}
        # opencode writes `$schema` into a file that lacks it.
        return json.dumps({"$schema": "https://opencode.ai/config.json"} | settings | {"mcp": entries}, indent=2)

    def tool_name(self, server, tool):
        return f"{server}_{tool}"

    def offered(self, request):
        return [tool["function"]["name"] for tool in request.get("tools", ())]

    def last_result(self, request):
        return [message for message in request["messages"] if message["role"] == "tool"][-1]["content"]

    def call_events(self, name, arguments):
        return chunks_of(calling((name, arguments)))

    def text_events(self, text):
        return chunks_of(saying(text))


def _with_args(servers):
    return {name: one | {"command": one["command"][0], "args": one["command"][1:]} for name, one in servers.items()}


def _toml(table, path=()):
    values = [f"{key} = {json.dumps(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    keys = [key if re.fullmatch(r"[\w-]+", key) else json.dumps(key) for key in path]
    header = f"\n[{'.'.join(keys)}]\n" if path and values else ""
    tables = [_toml(value, (*path, key)) for key, value in table.items() if isinstance(value, dict)]
    return "".join([header, *values, *tables])


CODEX, GEMINI, OPENCODE = APPS = Codex(), Gemini(), Opencode()

"""`tidegate serve`"""

import asyncio
import json
import shlex
import socket
from pathlib import Path
from urllib.parse import urlsplit

from tidegate.app import open_pipeline, serving
from tidegate.cli import lifetime, options, progress
from tidegate.cli.options import DEFAULT_HOST, DEFAULT_PORT
from tidegate.cli.terminal import counted, say
from tidegate.config import Config, data_directory
from tidegate.core.errors import UserError
from tidegate.core.hosts import is_loopback


def serve(
    file: options.File = None,
    host: options.Host = DEFAULT_HOST,
    port: options.Port = DEFAULT_PORT,
    no_auth: options.NoAuth = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Run the gateway."""
    config = options.read_usable_config(file, config_file)
    run_gateway(config, data_directory(data, config.path), host, port, no_auth=no_auth)


def run_gateway(config: Config, data: Path, host: str, port: int, *, no_auth: bool) -> None:
    from tidegate.endpoint.http.listener import bind

    if no_auth and not is_loopback(host):
        raise UserError(
            f"--no-auth is for loopback only, and {host} is open to other machines. "
            "Leave out --host, or use keys."
        )
    if not is_loopback(host) or _other_hosts(config):
        config = config.for_other_machines()
    with bind(host, port) as sock:
        lifetime.run(_serve(config, sock, host, None if no_auth else data), is_service=True)


async def _serve(config: Config, sock: socket.socket, host: str, keys_in: Path | None) -> None:
    async with (
        open_pipeline(config, progress.report) as pipeline,
        serving(config, pipeline, sock, host, keys_in) as owner_key,
    ):
        own_url = _own_url(host, sock)
        say(f"Tidegate is listening on {own_url}/mcp\n")
        _say_how_to_connect(f"{config.public_url or own_url}/mcp", keys_in, owner_key)
        if keys_in is None and (names := _other_hosts(config)):
            say(f"warning: with --no-auth, whoever reaches {names} can use these servers too.\n")
        await progress.wait_for_servers(pipeline.fleet)
        healths = [server.health() for server in pipeline.fleet.servers.values()]
        tools = counted(sum(health.counts["tools"] for health in healths), "tool")
        working = sum(health.state == "ready" for health in healths)
        say(f"Ready: {tools} from {working} of {counted(len(healths), 'server')}.")
        await asyncio.Event().wait()


def _other_hosts(config: Config) -> str:
    """A proxy or tunnel in front makes a loopback port as public as itself."""
    hosts = {urlsplit(config.public_url or "").hostname, *config.allowed_hosts}
    return ", ".join(sorted(host for host in hosts if host and not is_loopback(host)))


def _own_url(host: str, sock: socket.socket) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    authority = f"[{reachable}]" if ":" in reachable else reachable
    return f"http://{authority}:{sock.getsockname()[1]}"


def _say_how_to_connect(url: str, keys_in: Path | None, owner_key: str | None) -> None:
    entry: dict[str, object] = {"type": "http", "url": url}
    if keys_in:
        entry["headers"] = {"Authorization": f"Bearer {owner_key or 'YOUR_KEY'}"}
    say("Paste this into a client's MCP config:\n")
    say(f'  {{"mcpServers": {{"tidegate": {json.dumps(entry)}}}}}\n')
    if keys_in is None:
        say("No key is asked for: any program on this machine can use these servers.\n")
        return
    create = f"tidegate keys create --data {shlex.quote(str(keys_in))}"
    if owner_key:
        say(f"That is the owner key, shown only this once. For another, run\n  {create}\n")
    else:
        say(f"To make a key, run\n  {create}\n")

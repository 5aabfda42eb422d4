"""`tidegate serve`"""

import asyncio
import json
import shlex
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tidegate.cli import lifetime, options, progress
from tidegate.cli.operating import Operator, administrator
from tidegate.cli.options import DEFAULT_HOST, DEFAULT_PORT
from tidegate.cli.terminal import say, speak_json, speaks_json
from tidegate.config import Config, data_directory, find_config
from tidegate.core.errors import UserError
from tidegate.core.hosts import is_loopback
from tidegate.core.principal import OWNER
from tidegate.core.text import counted

if TYPE_CHECKING:
    from tidegate.app.gateway import Gateway
    from tidegate.cli.workers.worker import Worker
    from tidegate.identity.keyring import Keyring


def serve(
    file: options.File = None,
    host: options.Host = DEFAULT_HOST,
    port: options.Port = DEFAULT_PORT,
    no_auth: options.NoAuth = False,
    watch: options.Watch = False,
    workers: options.Workers = 1,
    log_format: options.LogFormat = "text",
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Run the gateway."""
    if log_format == "json":
        speak_json()
    path = file or find_config(config_file)

    def folder(config: Config) -> Path:
        return data_directory(data, config.path)

    read = partial(options.read_usable_config, path, config_file)
    run_gateway(read, folder, host, port, no_auth=no_auth, watches=watch, workers=workers)


def run_gateway(
    read: Callable[[], Config],
    folder: Callable[[Config], Path],
    host: str,
    port: int,
    *,
    no_auth: bool,
    watches: bool = False,
    workers: int = 1,
) -> None:
    from tidegate.app.gateway import open_gateway
    from tidegate.app.serving import serving
    from tidegate.endpoint.http.listener import bind, bind_privately, own_url

    def read_for_this_host() -> Config:
        return for_host(read(), host)

    async def run(config: Config, sock: socket.socket, worker: "Worker | None") -> None:
        url, line = own_url(host, sock), worker.line if worker else None
        on_health = worker.report_health if worker else progress.report
        stop = partial(line.report, "stop") if line else None
        async with AsyncExitStack() as stack:
            enter, private = stack.enter_async_context, stack.enter_context(bind_privately())
            if line:
                await enter(line.open())
            gateway = await enter(open_gateway(config, data, on_health, line))
            operator = Operator(gateway, read_for_this_host, url, private.getsockname(), stop=stop)
            await enter(operator.on_duty(data, watches=watches))
            served = await enter(
                serving(gateway, sock, host, asks_for_keys=not no_auth, private=private)
            )
            if worker:
                await enter(worker.beside(gateway, served.app))
            if worker and not worker.speaks:
                await gateway.pipeline.fleet.settle()
                await worker.wait_for_the_others()
            else:
                await _introduce(gateway, served.keyring, url, data)
                await _report_when_ready(gateway, worker, data)
            await asyncio.Event().wait()

    def work(config: Config, sock: socket.socket, worker: "Worker | None" = None) -> None:
        lifetime.run(run(config, sock, worker), is_service=True, is_patient=bool(worker))

    config = read_for_this_host()
    data = folder(config)
    if no_auth and not is_loopback(host):
        raise UserError(
            f"--no-auth is for loopback only, and {host} is open to other machines. "
            "Leave out --host, or use keys."
        )
    with bind(host, port) as sock:
        if workers == 1:
            return work(config, sock)
        from tidegate.cli.workers.supervisor import Supervisor, spread

        return Supervisor(config, read_for_this_host, spread(sock, workers), work).run()


async def _introduce(gateway: "Gateway", keyring: "Keyring | None", url: str, data: Path) -> None:
    from tidegate.audit.trail import admin_entry

    config = gateway.pipeline.snapshot.config
    # Where stderr is a log, it is no place for a key.
    is_company = bool(config.auth.oidc or config.auth.saml or config.auth.issuers)
    makes_key = keyring and not speaks_json() and not is_company and not config.database
    owner_key = await keyring.make_owner_key() if keyring and makes_key else None
    if owner_key:
        gateway.keeper.trail.note(admin_entry("keys.create", administrator(), of=OWNER))
    say(f"Tidegate is listening on {url}/mcp\n")
    if keyring and is_company:
        say(f"Give clients {config.public_url or url}/mcp. People sign in from there.\n")
    else:
        _say_how_to_connect(f"{config.public_url or url}/mcp", data if keyring else None, owner_key)
    say(f"To see it at work, run\n  tidegate console --data {shlex.quote(str(data))}\n")
    if not keyring and (names := _other_hosts(config)):
        say(f"warning: with --no-auth, whoever reaches {names} can use these servers too.\n")
    progress.warn_of_unpinned(config)
    await _warn_of_unshared(gateway, has_keys=bool(keyring))


async def _warn_of_unshared(gateway: "Gateway", *, has_keys: bool) -> None:
    config = gateway.pipeline.snapshot.config
    if config.cache and not config.database:
        say(
            "warning: with a `cache` and no `database`, gateways with other data folders share no "
            "taint, approval, key or block. Give them all one PostgreSQL.\n"
        )
    elif config.cache and has_keys and not config.public_url:
        say(
            "warning: with no `public_url`, an OAuth token, a sign-in or a link is good only at "
            "the replica that made it. Set it to the balancer's address. Keys need none.\n"
        )
    if config.database and not config.cache and await gateway.database.bell.gateways():
        say(
            "warning: other gateways use this database, and with no `cache` they share no rate "
            "or session. Give them all one, such as `cache: valkey://HOST`.\n"
        )


async def _report_when_ready(gateway: "Gateway", worker: "Worker | None", data: Path) -> None:
    await progress.wait_for_servers(gateway.pipeline.fleet)
    if worker:
        await worker.wait_for_the_others()
    healths = [server.health() for server in gateway.pipeline.fleet.servers.values()]
    tools = counted(sum(health.counts["tools"] for health in healths), "tool")
    working = sum(health.state in ("ready", "personal") for health in healths)
    progress.report_labels(healths, gateway.pipeline.snapshot.config, data)
    say(f"Ready: {tools} from {working} of {counted(len(healths), 'server')}.")


def for_host(config: Config, host: str) -> Config:
    is_local = is_loopback(host) and not _other_hosts(config)
    return config if is_local else config.for_other_machines()


def _other_hosts(config: Config) -> str:
    """A proxy or tunnel in front makes a loopback port as public as itself."""
    hosts = {urlsplit(config.public_url or "").hostname, *config.allowed_hosts}
    return ", ".join(sorted(host for host in hosts if host and not is_loopback(host)))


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

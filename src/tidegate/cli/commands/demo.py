"""`tidegate demo`: serves the bundled example servers."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from tidegate.cli import options
from tidegate.cli.demo_attack import run_attack_demo
from tidegate.cli.options import DEFAULT_HOST, DEFAULT_PORT
from tidegate.config import Command, Config, ServerConfig, data_directory
from tidegate.config.guard import GuardConfig
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.serve import run_gateway


def demo(
    attack: Annotated[bool, Option("--attack", help="Play an injected email, unguarded and then guarded.")] = False,
    host: options.Host = DEFAULT_HOST,
    port: options.Port = DEFAULT_PORT,
    no_auth: options.NoAuth = False,
    data: options.Data = None,
) -> None:
    if attack:
        return signals.run_async(run_attack_demo(_demo_config))
    folder = data_directory(data, None)
    return run_gateway(lambda: _demo_config(folder), lambda _: folder, host, port, no_auth=no_auth)


def _demo_config(folder: Path) -> Config:
    files = {"orders": "orders.db", "mail": "outbox.jsonl"}
    servers = {name: _example_server(name, folder / file) for name, file in files.items()}
    return Config(servers, guard=GuardConfig(trusted=frozenset({"@example.com"})))


def _example_server(name: str, file: Path) -> ServerConfig:
    command = Command(sys.executable, ("-P", "-m", f"tidegate.examples.{name}", str(file)))
    # Not pinned, since their definitions change with Tidegate itself.
    return ServerConfig(name, command, prefix=name, isolation="shared", wants_identity=name == "orders", pin=False)

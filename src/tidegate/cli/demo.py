"""`tidegate demo`"""

import sys
from pathlib import Path

from tidegate.cli import options
from tidegate.cli.options import DEFAULT_HOST, DEFAULT_PORT
from tidegate.cli.serve import run_gateway
from tidegate.config import Command, Config, ServerConfig, data_directory


def demo(
    host: options.Host = DEFAULT_HOST,
    port: options.Port = DEFAULT_PORT,
    no_auth: options.NoAuth = False,
    data: options.Data = None,
) -> None:
    """Serve the bundled example servers, orders and mail."""
    folder = data_directory(data, None)
    servers = {
        "orders": _example("orders", folder / "orders.db"),
        "mail": _example("mail", folder / "outbox.jsonl"),
    }
    run_gateway(lambda: Config(servers), lambda _: folder, host, port, no_auth=no_auth)


def _example(name: str, file: Path) -> ServerConfig:
    command = Command(sys.executable, ("-P", "-m", f"tidegate.examples.{name}", str(file)))
    return ServerConfig(
        name, command, prefix=name, isolation="shared", wants_identity=name == "orders"
    )

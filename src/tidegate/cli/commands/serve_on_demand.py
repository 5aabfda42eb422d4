"""`tidegate serve-on-demand`, the hidden command with which a connected app starts the shared gateway."""

from pathlib import Path

from tidegate.admin.client_setup.records import SetupStore
from tidegate.admin.client_setup.upgrade import upgrade_installation
from tidegate.config.locations import GatewayPaths
from tidegate.runtime.serving.on_demand import run_on_demand


def serve_on_demand(path: Path, data: Path) -> None:
    upgrade_installation(GatewayPaths(path, data))
    store = SetupStore(data)
    run_on_demand(path, data, store.load_port(), store.save_port)

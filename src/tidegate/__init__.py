"""Tidegate, an MCP gateway.

The names in `__all__` are its Python API, and everything else is internal. Use `open_config` to run a gateway in your
own process, `connect` to use a running one, or `GatewayApp` to serve one in an ASGI application.

    async with tidegate.open_config("tidegate.yaml") as host:
        result = await host.call("orders__order_status", {"order_id": 1001})
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidegate.api.asgi import GatewayApp
    from tidegate.api.errors import TidegateError
    from tidegate.api.handlers import Handlers, Progress, Question
    from tidegate.api.host import Conversation, Host
    from tidegate.api.local import open_config
    from tidegate.api.remote import connect
    from tidegate.api.results import Result, Step
    from tidegate.core.version import __version__ as __version__

__all__ = [
    "Conversation",
    "GatewayApp",
    "Handlers",
    "Host",
    "Progress",
    "Question",
    "Result",
    "Step",
    "TidegateError",
    "connect",
    "open_config",
]

_MODULES = {
    "__version__": "core.version",
    "Conversation": "api.host",
    "GatewayApp": "api.asgi",
    "Handlers": "api.handlers",
    "Host": "api.host",
    "Progress": "api.handlers",
    "Question": "api.handlers",
    "Result": "api.results",
    "Step": "api.results",
    "TidegateError": "api.errors",
    "connect": "api.remote",
    "open_config": "api.local",
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name):
        """Import a public name on first use. Every command imports this package, and few of them need the API."""
        if name not in _MODULES:
            raise AttributeError(f"module 'tidegate' has no attribute {name!r}")
        return getattr(import_module(f"tidegate.{_MODULES[name]}"), name)

    def __dir__():
        return [*_MODULES, *(name for name in globals() if name.startswith("__"))]

"""Reads `tidegate.yaml`, or any client's own MCP config, into one immutable `Config`.

`loader.py` is the entry point. `formats/` parses the text into nodes that know their lines, and `dialects/` reads
the files of other programs. Each section of the file has one module that declares its keys, and from that
declaration come its model, its reader and its JSON Schema: `section.py` shows how, and `model.py` is the top level.

Invariants:
- An error names the file, the line and a remedy, and never repeats a value that could be a secret.
- In Tidegate's own format an unknown key is an error, so that a typo cannot switch a rule off.
- Importing this package stays cheap. CEL, cryptography and the parsers are imported only for a config that needs them.
"""

from tidegate.config.addresses import Command, Remote
from tidegate.config.auth.keys import KeyConfig
from tidegate.config.document import ConfigError
from tidegate.config.limits import Limits
from tidegate.config.loader import load_config
from tidegate.config.locations import data_directory, find_config
from tidegate.config.model import Config
from tidegate.config.servers import Isolation, ServerConfig
from tidegate.config.tools import ToolConfig

__all__ = [
    "Command",
    "Config",
    "ConfigError",
    "Isolation",
    "KeyConfig",
    "Limits",
    "Remote",
    "ServerConfig",
    "ToolConfig",
    "data_directory",
    "find_config",
    "load_config",
]

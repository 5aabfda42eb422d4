"""Reads `tidegate.yaml`, or any client's own MCP config, into one model."""

from tidegate.config.document import ConfigError
from tidegate.config.loader import load_config
from tidegate.config.locations import data_directory, find_config
from tidegate.config.model import Command, Config, Isolation, KeyConfig, Limits, Remote, ServerConfig, ToolConfig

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

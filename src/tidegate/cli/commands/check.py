"""`tidegate check`: validates a config."""

from tidegate.cli import options
from tidegate.cli.terminal import show
from tidegate.core.errors import UserError
from tidegate.core.text import pluralize, printable
from tidegate.runtime.serving.exposure import warn_if_unpinned


def check(file: options.File = None, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    config = options.read_config(file, config_file)
    if config.unusable:
        raise UserError("\n".join(config.unusable.values()))
    warn_if_unpinned(config)
    names = f": {', '.join(config.servers)}" if config.servers else ""
    show(printable(f"{config.path} is valid. It has {pluralize(len(config.servers), 'server')}{names}."))

"""`tidegate check`"""

from tidegate.cli import options, progress
from tidegate.cli.terminal import show
from tidegate.core.errors import UserError
from tidegate.core.text import pluralize, printable


def check(file: options.File = None, config_file: options.ConfigFile = None, data: options.Data = None) -> None:
    """Validate a config, and start nothing."""
    config = options.read_config(file, config_file)
    if config.unusable:
        raise UserError("\n".join(config.unusable.values()))
    progress.warn_if_unpinned(config)
    names = f": {', '.join(config.servers)}" if config.servers else ""
    show(printable(f"{config.path} is valid. It has {pluralize(len(config.servers), 'server')}{names}."))

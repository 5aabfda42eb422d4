"""`tidegate tools`"""

from tidegate.cli import lifetime, options
from tidegate.cli.local import request_once
from tidegate.cli.terminal import eprint, show_json, show_table
from tidegate.core.text import shorten


def tools(
    file: options.File = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """List the tools of all servers."""
    config = options.read_usable_config(file, config_file)
    listed = lifetime.run_async(request_once(config, data, "tools/list", {}))["tools"]
    listed = [tool for tool in listed if not tool["name"].startswith("tidegate__")]
    if as_json:
        show_json(listed)
    elif not listed and config.access is not None:
        eprint("No tools. This command is `user:local`, whom the `access` rules may leave out.")
    else:
        show_table([(tool["name"], _summary(tool.get("description", ""))) for tool in listed])


def _summary(description: str) -> str:
    return shorten(description.strip().partition("\n")[0], 80)

"""`tidegate tools`: lists the tools, through a gateway that is started for the purpose."""

from tidegate.cli import options
from tidegate.cli.local_gateway import request_once
from tidegate.cli.terminal import show_json, show_table
from tidegate.core.text import shorten
from tidegate.runtime.serving import signals
from tidegate.runtime.serving.logs import eprint


def tools(
    file: options.File = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    config = options.read_usable_config(file, config_file)
    listed = signals.run_async(request_once(config, data, "tools/list", {}))["tools"]
    listed = [tool for tool in listed if not tool["name"].startswith("tidegate__")]
    if as_json:
        show_json(listed)
    elif not listed and config.access is not None:
        eprint("No tools. This command is `user:local`, whom the `access` rules may leave out.")
    else:
        show_table([(tool["name"], _summary(tool.get("description", ""))) for tool in listed])


def _summary(description: str) -> str:
    return shorten(description.strip().partition("\n")[0], 80)

"""`tidegate serve`. The gateway itself is run by `runtime/serving/serve.py`."""

from functools import partial

from tidegate.cli import options
from tidegate.cli.options import DEFAULT_HOST, DEFAULT_PORT
from tidegate.config import data_directory, find_config
from tidegate.runtime.serving.logs import enable_json_logs
from tidegate.runtime.serving.serve import run_gateway


def serve(
    file: options.File = None,
    host: options.Host = DEFAULT_HOST,
    port: options.Port = DEFAULT_PORT,
    no_auth: options.NoAuth = False,
    watch: options.Watch = False,
    workers: options.Workers = 1,
    log_format: options.LogFormat = "text",
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    if log_format == "json":
        enable_json_logs()
    read = partial(options.read_usable_config, file or find_config(config_file), config_file)
    run_gateway(
        read,
        lambda config: data_directory(data, config.path),
        host,
        port,
        no_auth=no_auth,
        watch=watch,
        workers=workers,
    )

"""Finds what a config exposes once it is served: to other machines, and to packages that can change."""

from urllib.parse import urlsplit

from tidegate.config import Command, Config
from tidegate.core.hosts import is_loopback
from tidegate.core.text import printable, redact
from tidegate.runtime.serving.logs import eprint
from tidegate.upstream.process.packages.spec import unpinned_package


def config_for_host(config: Config, host: str) -> Config:
    """Return the config to serve on this address, which is stricter if other machines can reach it."""
    is_local = is_loopback(host) and not non_loopback_hosts(config)
    return config if is_local else config.for_remote_clients()


def non_loopback_hosts(config: Config) -> str:
    """List the public host names in the config. A proxy or a tunnel makes even a loopback port public."""
    hosts = {urlsplit(config.public_url or "").hostname, *config.allowed_hosts}
    return ", ".join(sorted(host for host in hosts if host and not is_loopback(host)))


def warn_if_unpinned(config: Config) -> None:
    """Warn of each command that runs a package with no exact version."""
    for name, server in config.servers.items():
        if isinstance(server.address, Command) and (spec := unpinned_package(server.address)):
            package = redact(spec.name, server.secrets)
            eprint(
                f"warning: {printable(name)}: the package {printable(package)} is unpinned, so "
                "each start may run other code. Give it an exact version, or run `tidegate lock`."
            )

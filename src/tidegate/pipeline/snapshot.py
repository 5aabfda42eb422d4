"""One config, and all that was built from it. A call keeps the one that it began with."""

from collections.abc import Mapping
from pathlib import Path

from tidegate.audit.redaction import Redactor
from tidegate.config.loading import own_files
from tidegate.config.model import Config
from tidegate.core.call import Caller
from tidegate.guards.access import Access
from tidegate.guards.blocks import Blocks
from tidegate.guards.flow.state import Flow
from tidegate.guards.policy import Policy
from tidegate.identity.directory import Directory
from tidegate.pipeline.overview import Overview
from tidegate.pipeline.router import Router
from tidegate.pipeline.warden import Warden
from tidegate.upstream.server import Server


class Snapshot:
    def __init__(
        self,
        config: Config,
        servers: Mapping[str, Server],
        blocks: Blocks,
        directory: Directory,
        warden: Warden,
        data: Path,
    ) -> None:
        self.config = config
        self.servers = servers
        self.access = Access(Policy(config.access, directory), config.profiles, blocks)
        self.router = Router(servers, self.access)
        self.overview = Overview(self.router, self.access, warden.exposer)
        self.flow = Flow(config.guard, warden.taints, warden.allowances, directory)
        self.redactor = Redactor(config.secrets())
        self.own_files = own_files(config, data)

    def has_endpoint(self, caller: Caller) -> bool:
        """A server of which the caller may use nothing has none for them."""
        if caller.server is not None:
            return caller.server in self.config.servers and self.access.reaches(
                caller, caller.server
            )
        return caller.profile is None or caller.profile in self.config.profiles

"""One config, and all that was built from it. A call keeps the one that it began with."""

from collections.abc import Mapping
from pathlib import Path

from tidegate.auth.identity.directory import Directory
from tidegate.config.loader import own_files
from tidegate.config.model import Config
from tidegate.core.call import Caller
from tidegate.pipeline.listing import MergedCatalog
from tidegate.pipeline.router import Router
from tidegate.pipeline.warden import Warden
from tidegate.security.audit.records import Redactor
from tidegate.security.guards.access import AccessControl
from tidegate.security.guards.blocks import BlockList
from tidegate.security.guards.flow.state import FlowState
from tidegate.security.guards.policy import AccessPolicy
from tidegate.upstream.upstream import Upstream


class Snapshot:
    def __init__(
        self,
        config: Config,
        servers: Mapping[str, Upstream],
        blocks: BlockList,
        directory: Directory,
        warden: Warden,
        data: Path,
    ) -> None:
        self.config = config
        self.servers = servers
        self.access = AccessControl(AccessPolicy(config.access, directory), config.profiles, blocks)
        self.router = Router(servers, self.access)
        self.merged_catalog = MergedCatalog(self.router, self.access, warden.taint_tracker)
        self.flow = FlowState(config.guard, warden.taints, warden.allowances, directory)
        self.redactor = Redactor(config.secrets())
        self.own_files = own_files(config, data)

    def has_endpoint(self, caller: Caller) -> bool:
        """A server of which the caller may use nothing has none for them."""
        if caller.server is not None:
            return caller.server in self.config.servers and self.access.can_access_server(caller, caller.server)
        return caller.profile is None or caller.profile in self.config.profiles

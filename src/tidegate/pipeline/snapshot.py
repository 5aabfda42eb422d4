"""One config, with all that the pipeline builds from it."""

from collections.abc import Mapping
from dataclasses import dataclass

from tidegate.config.loader import OwnFiles
from tidegate.config.model import Config
from tidegate.pipeline.listing import MergedCatalog
from tidegate.pipeline.router import Router
from tidegate.security.audit.records import Redactor
from tidegate.security.guards.access import AccessControl
from tidegate.security.guards.flow.state import FlowState
from tidegate.upstream.upstream import Upstream


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The rules and routes of one config.

    A call keeps the snapshot that it began with, and a reload swaps in another.
    """

    config: Config
    servers: Mapping[str, Upstream]
    access: AccessControl
    router: Router
    merged_catalog: MergedCatalog
    flow: FlowState
    own_files: OwnFiles
    redactor: Redactor

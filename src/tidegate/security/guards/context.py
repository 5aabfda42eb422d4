"""What a guard is given."""

from msgspec import Struct

from tidegate.catalog.catalog import CatalogEntry
from tidegate.config.limits import Limits
from tidegate.config.loader import OwnFiles
from tidegate.config.servers import ServerConfig
from tidegate.core.call import Call, Subject
from tidegate.core.labels import Labels
from tidegate.core.wire.codec import Object
from tidegate.security.guards.flow.state import FlowState
from tidegate.security.guards.policy import AccessPolicy
from tidegate.store.cluster import RateLimiter


class GuardContext(Struct):
    call: Call
    subject: Subject
    server: ServerConfig
    item: CatalogEntry | None
    """None for a resource that its server does not list."""
    tool: CatalogEntry | None
    """The item again, if it is a tool."""
    labels: Labels
    is_sink: bool
    limits: Limits
    policy: AccessPolicy
    rate_limiter: RateLimiter
    flow: FlowState
    audit_fields: Object
    """What a guard wants in the call's record."""
    own_files: OwnFiles

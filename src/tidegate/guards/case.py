"""What a guard is given."""

from msgspec import Struct

from tidegate.catalog.shelf import CatalogEntry
from tidegate.config.loading import OwnFiles
from tidegate.config.model import Limits, ServerConfig
from tidegate.core.call import Call
from tidegate.core.labels import Labels
from tidegate.core.subject import Subject
from tidegate.guards.flow.state import FlowState
from tidegate.guards.policy import AccessPolicy
from tidegate.store.shared import RateLimiter
from tidegate.wire.codec import Object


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

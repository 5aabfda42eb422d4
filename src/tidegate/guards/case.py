"""What a guard is given."""

from msgspec import Struct

from tidegate.catalog.shelf import Item
from tidegate.config.loading import OwnFiles
from tidegate.config.model import Limits, ServerConfig
from tidegate.core.call import Call
from tidegate.core.labels import Labels
from tidegate.core.subject import Subject
from tidegate.guards.flow.state import Flow
from tidegate.guards.policy import Policy
from tidegate.store.shared import Spend
from tidegate.wire.codec import Object


class Case(Struct):
    call: Call
    subject: Subject
    server: ServerConfig
    item: Item | None
    """None for a resource that its server does not list."""
    tool: Item | None
    """The item again, if it is a tool."""
    labels: Labels
    is_sink: bool
    limits: Limits
    policy: Policy
    spend: Spend
    flow: Flow
    notes: Object
    """What a guard wants in the call's record."""
    own_files: OwnFiles

"""What a guard is given."""

from dataclasses import dataclass

from tidegate.catalog.shelf import Item
from tidegate.config.model import Limits, ServerConfig
from tidegate.core.call import Call
from tidegate.core.subject import Subject
from tidegate.guards.budgets import Budgets
from tidegate.guards.policy import Policy


@dataclass(slots=True)
class Case:
    call: Call
    subject: Subject
    server: ServerConfig
    tool: Item | None
    """None unless a tool is being called."""
    limits: Limits
    policy: Policy
    budgets: Budgets

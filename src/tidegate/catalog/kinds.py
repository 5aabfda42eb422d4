"""The four kinds of list that a server can offer, and the limits on fetching one."""

from enum import StrEnum
from typing import Literal

MAX_PAGES = 2_000
MAX_ITEMS = 50_000


class ListKind(StrEnum):
    """A kind of list. Each value is the field of the list result that holds the items."""

    TOOLS = "tools"
    PROMPTS = "prompts"
    RESOURCES = "resources"
    TEMPLATES = "resourceTemplates"

    @property
    def capability(self) -> str:
        return "resources" if self is ListKind.TEMPLATES else self.value

    @property
    def method(self) -> str:
        return "resources/templates/list" if self is ListKind.TEMPLATES else f"{self}/list"

    @property
    def changed_method(self) -> str:
        return f"notifications/{self.capability}/list_changed"

    @property
    def subject_kind(self) -> Literal["tool", "prompt", "resource", "template"]:
        if self.capability == "resources":
            return "resource" if self is ListKind.RESOURCES else "template"
        return "tool" if self is ListKind.TOOLS else "prompt"

    @property
    def id_field(self) -> str:
        """The field that identifies an item in its list."""
        return {ListKind.RESOURCES: "uri", ListKind.TEMPLATES: "uriTemplate"}.get(self, "name")

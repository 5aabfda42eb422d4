"""What a request is about, under the name that rules and records use."""

from typing import Literal, NamedTuple


class Subject(NamedTuple):
    server: str
    kind: Literal["tool", "prompt", "resource", "template"]
    name: str
    """The server's own, however it is exposed."""
    source: str | None = None
    """The tool that a narrow one is made from."""

    def generalized(self) -> "Subject":
        """A caller makes up URIs, so a server's resources count as one."""
        return self if self.kind in ("tool", "prompt") else Subject(self.server, "resource", "*")

    def __str__(self) -> str:
        marker = {"tool": "", "prompt": "prompt:"}.get(self.kind, "resource:")
        return f"{self.server}__{marker}{self.name}"

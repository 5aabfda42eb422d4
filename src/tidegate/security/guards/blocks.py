"""Who and what an administrator has cut off."""

from collections.abc import Iterable

from tidegate.core import globs
from tidegate.core.call import Subject
from tidegate.core.principal import Principal, fold_case

BLOCK_KINDS = ("user", "key", "client", "server", "tool")


class BlockList:
    """Each target is `KIND:NAME`. It is replaced in place, so that every snapshot sees a change."""

    def __init__(self) -> None:
        self.targets: frozenset[str] = frozenset()
        self._tool_globs: list[str] = []

    def replace(self, targets: Iterable[str]) -> None:
        self.targets = frozenset(targets)
        self._tool_globs = [one.removeprefix("tool:") for one in self.targets if one.startswith("tool:")]

    def blocks_principal(self, principal: Principal) -> bool:
        return bool(self.targets) and not self.targets.isdisjoint(
            (f"user:{fold_case(principal.user)}", f"client:{principal.client}", f"key:{principal.client}")
        )

    def blocks_server(self, server: str) -> bool:
        return bool(self.targets) and f"server:{server}" in self.targets

    def blocks_subject(self, subject: Subject) -> bool:
        if not self.targets:
            return False
        # A narrow tool runs its source, so it goes when that does.
        names = [str(subject), f"{subject.server}__{subject.source or subject.name}"]
        return self.blocks_server(subject.server) or (
            subject.kind == "tool" and any(globs.matches(glob, name) for glob in self._tool_globs for name in names)
        )


def block_target(kind: str, name: str) -> str:
    return f"{kind}:{fold_case(name) if kind == 'user' else name}"

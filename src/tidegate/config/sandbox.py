"""A server's `sandbox`: the paths and network that its command is confined to."""

from dataclasses import replace
from pathlib import Path

from tidegate.config.document import Node
from tidegate.config.section import Key, Keys, Section, setting
from tidegate.config.values import FLAG, PATH, tuple_of
from tidegate.config.variables import Variables


class SandboxConfig(Section):
    """What a sandboxed command may use. The defaults grant no paths and no network."""

    read: tuple[Path, ...] = setting(tuple_of(PATH), "The files and folders that it may read.", default=())
    write: tuple[Path, ...] = setting(tuple_of(PATH), "The files and folders that it may read and change.", default=())
    has_network: bool = setting(FLAG, "Gives it all of the host's network.", key="network", default=False)
    config_file: Path | None = None
    """Hidden from the server, like the data folder, because it holds other servers' secrets."""
    secret_files: frozenset[Path] = frozenset()
    """The files from which the config takes values. They are hidden too."""


_SCHEMA = FLAG.schema | SandboxConfig.KEYS.schema() | {"type": ["object", *FLAG.schema["type"]]}
KEYS = Keys(sandbox=Key(_SCHEMA, "The paths and network that a command is kept to. true gives it neither."))


def read_sandbox(node: Node, variables: Variables) -> SandboxConfig | None:
    """Read a flag or a mapping. An empty `sandbox:` is the tightest sandbox, and only `false` gives None."""
    if node.kind not in ("mapping", "null"):
        return SandboxConfig(config_file=node.path.absolute()) if variables.flag(node) else None
    if _is_vscode_sandbox(node):
        cause = "this `sandbox` has unknown keys: VS Code's rules, which only VS Code can apply"
        raise node.error(cause, "List what it may use, like `{read: [FOLDER], write: [FOLDER], network: false}`")
    return replace(SandboxConfig.from_node(node, variables), config_file=node.path.absolute())


def has_native_sandbox(entry: Node, variables: Variables) -> bool:
    """Whether the entry asks for Tidegate's sandbox. VS Code puts its own rules under `sandbox` too."""
    node = entry.get("sandbox")
    return bool(node and not _is_vscode_sandbox(node) and read_sandbox(node, variables))


def _is_vscode_sandbox(node: Node) -> bool:
    return node.kind == "mapping" and (node.get("filesystem") is not None or node.section("network").kind == "mapping")

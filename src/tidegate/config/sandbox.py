"""`sandbox`"""

from tidegate.config.document import Node
from tidegate.config.model import SandboxConfig
from tidegate.config.variables import Variables

KEYS = ("read", "write", "network")


def has_native_sandbox(entry: Node, variables: Variables) -> bool:
    """VS Code writes its rules under `sandbox` too."""
    node = entry.get("sandbox")
    return bool(node and not _is_vscode_sandbox(node) and read_sandbox(node, variables))


def read_sandbox(node: Node, variables: Variables) -> SandboxConfig | None:
    if node.kind not in ("mapping", "null"):
        return SandboxConfig(config_file=node.path.absolute()) if variables.flag(node) else None
    if _is_vscode_sandbox(node):
        raise node.error(
            "this `sandbox` has unknown keys: VS Code's rules, which only VS Code can apply",
            "List what it may use, like `{read: [FOLDER], write: [FOLDER], network: false}`",
        )
    node.allow_only(KEYS)
    read, write = (
        tuple(map(variables.path, found.one_or_more())) if (found := node.get(key)) else () for key in ("read", "write")
    )
    network = node.get("network")
    return SandboxConfig(read, write, bool(network and variables.flag(network)), node.path.absolute())


def _is_vscode_sandbox(node: Node) -> bool:
    return node.kind == "mapping" and (node.get("filesystem") is not None or node.section("network").kind == "mapping")

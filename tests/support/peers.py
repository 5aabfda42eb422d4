"""The real servers and clients that `scripts/test` installs.

Each name is looked up when it is imported, so a test fails only for a peer that it needs.
"""

import shutil
from pathlib import Path

from tests.support.paths import ROOT

NODE: str
"""The path of Node 22 or later."""
PEERS: Path
"""The folder from which a script can import the TypeScript SDKs."""
OLD_SDK_PYTHON: str
"""The path of a Python that has `mcp<2`."""
CONFORMANCE_SERVER: Path
"""The folder that holds the module `mcp_everything_server`."""
SIMPLESAMLPHP: Path
"""The folder that PHP is to serve."""

_MODULES = ROOT / "tests" / "peers" / "node_modules"


def npm_server(name):
    """The command line of `everything`, `filesystem` or `memory`."""
    script = _MODULES / "@modelcontextprotocol" / f"server-{name}" / "dist" / "index.js"
    return [_node(), str(_installed(script))]


def python_server(name):
    """The command line of `git` or `fetch`."""
    return [str(_installed(ROOT / ".tools" / "servers" / "bin" / f"mcp-server-{name}"))]


def app_program(path):
    """The path of a real app's program, given below its `node_modules`."""
    return str(_installed(ROOT / ".tools" / "apps" / "node_modules" / path))


def __getattr__(name):
    match name:
        case "NODE":
            return _node()
        case "PEERS":
            return _installed(_MODULES).parent
        case "OLD_SDK_PYTHON":
            return str(_installed(ROOT / ".tools" / "old-sdk" / "bin" / "python"))
        case "CONFORMANCE_SERVER":
            return _installed(ROOT / ".tools" / "conformance-server")
        case "SIMPLESAMLPHP":
            return _installed(ROOT / ".tools/simplesamlphp/usr/share/simplesamlphp/www")
    raise AttributeError(name)


def _node():
    ours = ROOT / ".tools" / "node" / "bin" / "node"
    return shutil.which(str(ours)) or shutil.which("node") or str(_installed(ours))


def _installed(path):
    if not path.exists():
        raise FileNotFoundError(f"The test peer {path} is missing. scripts/test installs it.")
    return path

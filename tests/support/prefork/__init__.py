"""Stand-ins for real Python programs. Each run is forked from a process that has made the program's imports.

Unlike `forked.py`, this gives the path of a program that anything can launch. A run gets the launcher's stdio, folder,
variables, umask, network namespace and signals, and ends with it. It is not the launcher's child, has no controlling
terminal, and refuses to start from a sandbox. Test those with the installed program.
"""

import atexit
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import peers
from tests.support.paths import ROOT

_HERE = Path(__file__).parent
_SDK_IMPORTS = "anyio._backends._asyncio", "jsonschema", "mcp.server.stdio", "uvicorn"
_servers = ExitStack()
atexit.register(_servers.close)


def tidegate():
    """Return what stands for `tidegate`. A gateway that its bridge starts on demand is forked too."""
    return _program("tidegate", sys.executable, ("tests.support.preloaded",), str(_HERE / "run_tidegate.py"))


def sdk_python():
    """Return what stands for `python` before a script or `-m`, for a server on the current SDK."""
    return _program("python", sys.executable, ("mcp.server.mcpserver", *_SDK_IMPORTS))


def old_sdk_python(*script):
    """Like `sdk_python`, for a server on `mcp<2`. With a script, return what stands for that."""
    name = Path(*script).name or "python"
    return _program(name, peers.OLD_SDK_PYTHON, ("mcp.server.fastmcp", *_SDK_IMPORTS), *script)


def python_server(name):
    """Return the command line of `git`, `fetch` or `sqlite`."""
    if name == "sqlite":
        return [old_sdk_python(str(Path(peers.OLD_SDK_PYTHON).with_name("mcp-server-sqlite")))]
    script = Path(*peers.python_server(name))
    return [_program(script.name, script.with_name("python"), (f"mcp_server_{name}", *_SDK_IMPORTS), str(script))]


@cache
def _program(name, python, modules, *arguments):
    """Write a launcher. It has the real program's name, since the gateway knows a server by that."""
    address = _serve(python, modules)
    path = address.with_name(name)
    head = f"#!{Path(sys.executable).resolve()} -IS\nADDRESS, ARGUMENTS = {str(address)!r}, {list(arguments)!r}\n"
    path.write_text(head + (_HERE / "launcher.py").read_text())
    path.chmod(0o700)
    return str(path)


@cache
def _serve(python, modules):
    # A socket's path must be short, and that of pytest's folders may not be.
    address = Path(_servers.enter_context(TemporaryDirectory()), "socket")
    with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
        command = [python, "-P", _HERE / "server.py", str(listener.fileno()), *modules]
        env = {"PYTHONPATH": str(ROOT), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        options = {"env": env, "cwd": "/", "pass_fds": [listener.fileno()]}
        _servers.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, **options))
    return address

"""What an address runs in the end, once its launchers and wrappers are peeled off.

Whatever is not understood gives None. An option that is not known may take a value, and
that value must not be mistaken for the thing that is run.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tidegate.config.model import Command, Remote
from tidegate.config.runners import NPX, UV, Line, Syntax, package_line, pypi_name

Words = Sequence[str]


class Target(NamedTuple):
    kind: Literal["npm", "pypi", "module", "program", "image", "url"]
    name: str
    program: str | None = None
    """Which of a package's programs, where the command picks one."""


NODE = Syntax("--no-warnings --no-deprecation --enable-source-maps --use-system-ca")
PIPX = Syntax("-q --quiet -v --verbose --no-cache", "--spec --python -i --index-url --pip-args")
PYTHON = Syntax("-B -E -I -O -P -S -q -s -u", "-W -X", last="-m")
ENV = Syntax("-i --ignore-environment", "-u --unset -C --chdir")
DOCKER = Syntax("", "-c --context -H --host --config -l --log-level")
DOCKER_RUN = Syntax(
    "-i --interactive -t --tty -q --quiet --rm --init --read-only --privileged --no-healthcheck",
    "-e --env --env-file -v --volume --volumes-from --mount --tmpfs --name --network --net -p"
    " --publish -u --user --userns --group-add -w --workdir --pull --platform -l --label -h"
    " --hostname --add-host --dns -m --memory --cpus --pids-limit --shm-size --ulimit --ipc"
    " --cap-add --cap-drop --security-opt --secret --runtime --log-driver --log-opt -a --attach"
    " --stop-timeout --entrypoint",
)
MCP_REMOTE = Syntax("--allow-http --debug --silent", "--header --transport")

# Patterns stay text, so that only those that are needed get compiled.
# A version, range or tag. `name@npm:other`, `name@user/repo` and `name@a.tgz` are other code.
NPM_SPEC = r"((?:@[\w.-]+/)?[\w.-]+)(?:@(?!\.|.*\.(?:tgz|tar|tar\.gz)$)[\w.^~<>=*+| -]*)?"
PYPI_SPEC = r"([\w.-]+)(?:\[[\w, -]*\])?(?:@(?:latest|\d[\w.+!]*)| *[=<>~!]=? *\d[\w.*+!,=<>~ ]*)?"
IMAGE = r"(?:(?:index\.)?docker\.io/)?([\w./-]+)(?::[\w.-]+)?(?:@sha256:[0-9a-f]{64})?"
NPM_SCRIPT = r"(?:.*/)?node_modules/((?:@[\w.-]+/)?\w[\w.-]*)/(?:[\w-]+/)*[\w-]+\.[cm]?js"
NPM_PROGRAM = r"(?:.*/)?node_modules/\.bin/[^/]+"
EXAMPLE_SCRIPT = r"(?:.*/)?tidegate/examples/(\w+)\.py"
SHELL_SYNTAX = frozenset(";&|<>()`\n")


def launched(address: Command | Remote) -> Target | None:
    if isinstance(address, Remote):
        return Target("url", address.url)
    return _command((address.program, *address.args))


def _command(words: Words) -> Target | None:
    if not words:
        return None
    program = re.sub(r"\.(exe|cmd)$", "", _with_slashes(words[0]).rpartition("/")[2])
    if found := package_line(program, words[1:]):
        manager, line = found
        return _npx(line) if manager == "npm" else _python_tool(line, "--from")
    match [program, *words[1:]]:
        case ["pnpx" | "bunx", *rest] | ["pnpm" | "yarn", "dlx", *rest] | ["bun", "x", *rest]:
            return _npx(NPX.split(rest))
        case ["node", *rest]:
            return _node(NODE.split(rest))
        case ["pipx", "run", *rest]:
            return _python_tool(PIPX.split(rest), "--spec")
        case ["uv", *rest]:
            return _uv_run(rest)
        case [name, *rest] if re.fullmatch(r"py|python[\d.]*", name):
            return _python(rest)
        case ["docker" | "podman", *rest]:
            return _container(rest)
        case ["env", *rest]:
            return _command(_after_assignments(_run_by(ENV.split(rest))))
        case ["sh" | "bash" | "zsh" | "dash", "-c" | "-lc", script]:
            return _shell(script)
        case ["cmd", "/c" | "/C", *rest] if SHELL_SYNTAX.isdisjoint("".join(rest)):
            return _command(rest[0].split() if len(rest) == 1 else rest)
        case ["mcp-remote", *rest]:
            return _mcp_remote(rest)
    return Target("program", program)


def _npx(line: Line) -> Target | None:
    rest, packages = _run_by(line), line.values("-p", "--package")
    if not rest or len(packages) > 1 or line.first_of("-c", "--call"):
        return None
    if not (spec := re.fullmatch(NPM_SPEC, (packages or rest)[0])):
        return None
    program = rest[0] if packages else None
    if spec[1] == "mcp-remote" and program in (None, "mcp-remote"):
        return _mcp_remote(rest[1:])
    return Target("npm", spec[1], program)


def _node(line: Line) -> Target | None:
    if not (rest := _run_by(line)) or line.first_of("--eval", "--print", "--run"):
        return None
    script = _with_slashes(rest[0])
    if found := re.fullmatch(NPM_SCRIPT, script):
        return Target("npm", found[1])
    return _command(rest) if re.fullmatch(NPM_PROGRAM, script) else None


def _uv_run(words: Words) -> Target | None:
    match _run_by(UV.split(words)):
        case ["run", *rest]:
            command = _run_by(UV.split(rest))
            is_for_python = command and (command[0] == "-m" or command[0].endswith(".py"))
            return _python(command) if is_for_python else _command(command)
    return None


def _python_tool(line: Line, source_option: str) -> Target | None:
    rest, sources = _run_by(line), line.values(source_option)
    if not rest or not (spec := re.fullmatch(PYPI_SPEC, sources[-1] if sources else rest[0])):
        return None
    if rest[0] == "python":
        return _python(rest[1:])
    return Target("pypi", pypi_name(spec[1]), rest[0] if sources else None)


def _python(words: Words) -> Target | None:
    match _run_by(PYTHON.split(words)):
        case ["-m", name, *rest]:
            return _command([name, *rest]) if name in ("uv", "pipx") else Target("module", name)
        case [script, *_] if found := re.fullmatch(EXAMPLE_SCRIPT, _with_slashes(script)):
            return Target("module", f"tidegate.examples.{found[1]}")
    return None


def _container(words: Words) -> Target | None:
    match _run_by(DOCKER.split(words)):
        case ["run", *rest] | ["container", "run", *rest]:
            line = DOCKER_RUN.split(rest)
            after = () if line.first_of("--entrypoint") else _run_by(line)
            if after and (image := re.fullmatch(IMAGE, after[0])):
                return Target("image", image[1])
    return None


def _shell(line: str) -> Target | None:
    if not SHELL_SYNTAX.isdisjoint(line):
        return None
    try:
        words = _after_assignments(shlex.split(line))
    except ValueError:
        return None
    return _command(words[1:] if words and words[0] == "exec" else words)


def _mcp_remote(words: Words) -> Target | None:
    rest = _run_by(MCP_REMOTE.split(words))
    return Target("url", rest[0]) if rest else None


def _run_by(line: Line) -> Words:
    return line.words if line.is_certain else ()


def _after_assignments(words: Words) -> Words:
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    return words


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/")

"""Works out which package, image or URL an address runs, behind launchers such as `npx`, `docker` and `sh -c`.

Whatever is not understood gives None. An unknown option may take a value, and that value must not be mistaken for the
thing that is run.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tidegate.config.addresses import Command, Remote
from tidegate.config.runners import NPX, UV, OptionSyntax, ParsedArgs, normalize_pypi_name, parse_runner_args

Argv = Sequence[str]


class LaunchTarget(NamedTuple):
    """The package, module, program, image or URL that an address runs in the end."""

    kind: Literal["npm", "pypi", "module", "program", "image", "url"]
    name: str
    program: str | None = None
    """Which of a package's programs is run, if the command picks one."""


NODE = OptionSyntax("--no-warnings --no-deprecation --enable-source-maps --use-system-ca")
PIPX = OptionSyntax("-q --quiet -v --verbose --no-cache", "--spec --python -i --index-url --pip-args")
PYTHON = OptionSyntax("-B -E -I -O -P -S -q -s -u", "-W -X", terminator="-m")
ENV = OptionSyntax("-i --ignore-environment", "-u --unset -C --chdir")
DOCKER = OptionSyntax("", "-c --context -H --host --config -l --log-level")
DOCKER_RUN = OptionSyntax(
    "-i --interactive -t --tty -q --quiet --rm --init --read-only --privileged --no-healthcheck",
    "-e --env --env-file -v --volume --volumes-from --mount --tmpfs --name --network --net -p"
    " --publish -u --user --userns --group-add -w --workdir --pull --platform -l --label -h"
    " --hostname --add-host --dns -m --memory --cpus --pids-limit --shm-size --ulimit --ipc"
    " --cap-add --cap-drop --security-opt --secret --runtime --log-driver --log-opt -a --attach"
    " --stop-timeout --entrypoint",
)
MCP_REMOTE = OptionSyntax("--allow-http --debug --silent", "--header --transport")

# Patterns stay text, so that only those that are needed get compiled.
# Only a version, range or tag may follow the name: `name@npm:other`, `name@user/repo` and `name@a.tgz` run other code.
NPM_SPEC = r"((?:@[\w.-]+/)?[\w.-]+)(?:@(?!\.|.*\.(?:tgz|tar|tar\.gz)$)[\w.^~<>=*+| -]*)?"
PYPI_SPEC = r"([\w.-]+)(?:\[[\w, -]*\])?(?:@(?:latest|\d[\w.+!]*)| *[=<>~!]=? *\d[\w.*+!,=<>~ ]*)?"
IMAGE = r"(?:(?:index\.)?docker\.io/)?([\w./-]+)(?::[\w.-]+)?(?:@sha256:[0-9a-f]{64})?"
NPM_SCRIPT = r"(?:.*/)?node_modules/((?:@[\w.-]+/)?\w[\w.-]*)/(?:[\w-]+/)*[\w-]+\.[cm]?js"
NPM_PROGRAM = r"(?:.*/)?node_modules/\.bin/[^/]+"
EXAMPLE_SCRIPT = r"(?:.*/)?tidegate/examples/(\w+)\.py"
SHELL_SYNTAX = frozenset(";&|<>()`\n")


def resolve_target(address: Command | Remote) -> LaunchTarget | None:
    if isinstance(address, Remote):
        return LaunchTarget("url", address.url)
    return _command_target((address.program, *address.args))


def _command_target(words: Argv) -> LaunchTarget | None:
    if not words:
        return None
    program = re.sub(r"\.(exe|cmd)$", "", _with_slashes(words[0]).rpartition("/")[2])
    if found := parse_runner_args(program, words[1:]):
        manager, parsed_args = found
        return _npx_target(parsed_args) if manager == "npm" else _python_tool_target(parsed_args, "--from")
    match [program, *words[1:]]:
        case ["pnpx" | "bunx", *rest] | ["pnpm" | "yarn", "dlx", *rest] | ["bun", "x", *rest]:
            return _npx_target(NPX.parse(rest))
        case ["node", *rest]:
            return _node_target(NODE.parse(rest))
        case ["pipx", "run", *rest]:
            return _python_tool_target(PIPX.parse(rest), "--spec")
        case ["uv", *rest]:
            return _uv_run_target(rest)
        case [name, *rest] if re.fullmatch(r"py|python[\d.]*", name):
            return _python_target(rest)
        case ["docker" | "podman", *rest]:
            return _container_target(rest)
        case ["env", *rest]:
            return _command_target(_skip_env_assignments(_wrapped_command(ENV.parse(rest))))
        case ["sh" | "bash" | "zsh" | "dash", "-c" | "-lc", script]:
            return _shell_target(script)
        case ["cmd", "/c" | "/C", *rest] if SHELL_SYNTAX.isdisjoint("".join(rest)):
            return _command_target(rest[0].split() if len(rest) == 1 else rest)
        case ["mcp-remote", *rest]:
            return _mcp_remote_target(rest)
    return LaunchTarget("program", program)


def _npx_target(parsed_args: ParsedArgs) -> LaunchTarget | None:
    rest, packages = _wrapped_command(parsed_args), parsed_args.values("-p", "--package")
    if not rest or len(packages) > 1 or parsed_args.first_of("-c", "--call"):
        return None
    if not (spec := re.fullmatch(NPM_SPEC, (packages or rest)[0])):
        return None
    program = rest[0] if packages else None
    if spec[1] == "mcp-remote" and program in (None, "mcp-remote"):
        return _mcp_remote_target(rest[1:])
    return LaunchTarget("npm", spec[1], program)


def _node_target(parsed_args: ParsedArgs) -> LaunchTarget | None:
    if not (rest := _wrapped_command(parsed_args)) or parsed_args.first_of("--eval", "--print", "--run"):
        return None
    script = _with_slashes(rest[0])
    if found := re.fullmatch(NPM_SCRIPT, script):
        return LaunchTarget("npm", found[1])
    return _command_target(rest) if re.fullmatch(NPM_PROGRAM, script) else None


def _uv_run_target(words: Argv) -> LaunchTarget | None:
    match _wrapped_command(UV.parse(words)):
        case ["run", *rest]:
            command = _wrapped_command(UV.parse(rest))
            is_for_python = command and (command[0] == "-m" or command[0].endswith(".py"))
            return _python_target(command) if is_for_python else _command_target(command)
    return None


def _python_tool_target(parsed_args: ParsedArgs, source_option: str) -> LaunchTarget | None:
    rest, sources = _wrapped_command(parsed_args), parsed_args.values(source_option)
    if not rest or not (spec := re.fullmatch(PYPI_SPEC, sources[-1] if sources else rest[0])):
        return None
    if rest[0] == "python":
        return _python_target(rest[1:])
    return LaunchTarget("pypi", normalize_pypi_name(spec[1]), rest[0] if sources else None)


def _python_target(words: Argv) -> LaunchTarget | None:
    match _wrapped_command(PYTHON.parse(words)):
        case ["-m", name, *rest]:
            return _command_target([name, *rest]) if name in ("uv", "pipx") else LaunchTarget("module", name)
        case [script, *_] if found := re.fullmatch(EXAMPLE_SCRIPT, _with_slashes(script)):
            return LaunchTarget("module", f"tidegate.examples.{found[1]}")
    return None


def _container_target(words: Argv) -> LaunchTarget | None:
    match _wrapped_command(DOCKER.parse(words)):
        case ["run", *rest] | ["container", "run", *rest]:
            parsed_args = DOCKER_RUN.parse(rest)
            after = () if parsed_args.first_of("--entrypoint") else _wrapped_command(parsed_args)
            if after and (image := re.fullmatch(IMAGE, after[0])):
                return LaunchTarget("image", image[1])
    return None


def _shell_target(line: str) -> LaunchTarget | None:
    if not SHELL_SYNTAX.isdisjoint(line):
        return None
    try:
        words = _skip_env_assignments(shlex.split(line))
    except ValueError:
        return None
    return _command_target(words[1:] if words and words[0] == "exec" else words)


def _mcp_remote_target(words: Argv) -> LaunchTarget | None:
    rest = _wrapped_command(MCP_REMOTE.parse(words))
    return LaunchTarget("url", rest[0]) if rest else None


def _wrapped_command(parsed_args: ParsedArgs) -> Argv:
    return parsed_args.positionals if parsed_args.is_unambiguous else ()


def _skip_env_assignments(words: Argv) -> Argv:
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    return words


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/")

"""Finds the interpreter and the code of a command, so that its `sandbox` entry need list only data."""

import ast
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

from tidegate.config.addresses import Command
from tidegate.upstream.errors import Unavailable
from tidegate.upstream.process.environment import environment_for, find_program

_INTERPRETER = re.compile(r"(python|pypy|node|bun|ruby|perl|php|sh|bash|dash)(?:js|[\d.]*t?)")
_PYTHONS, _NODES, _SHELLS = ("python", "pypy"), ("node", "bun"), ("sh", "bash", "dash")
_PREFIX_PATHS = ("lib", "lib64", "libexec", "ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf")

_PYTHON_MODULE = re.compile(r"-[bBEIOPqsSuv]*m(.*)")
# Only the options known to be followed by a script: `-c` and `-e`, say, are followed by data.
_PYTHON_OPTION = re.compile(r"--|-[bBdEIOPqRsSuvx]+|-[WX].+|(?P<takes_a_value>-[WX])")
_OTHER_OPTION = re.compile(
    r"--|-[ux]|--(?!eval|print)[\w-]+=.*|--(no|enable|trace|expose)-[\w-]+"
    r"|--experimental-[\w-]*(types|modules|sqlite)"
    r"|(?P<takes_a_value>--(require|import|loader|env-file|conditions))"
)

_PRINT_EXECUTABLE_ARGS = {
    "python": ("-I", "-S", "-c", "import sys; print(sys.executable)"),
    "node": ("-p", "process.execPath"),
}
_SHIM_TIMEOUT = 20
_MAX_INTERPRETER_DEPTH = 4

_VENV_ENTRIES = {"bin", "lib", "lib64", "pyvenv.cfg"}
_OPTIONAL_VENV_ENTRIES = {"include", "share", "etc", "man", "CACHEDIR.TAG", ".gitignore", ".lock"}
_VENV_HOME = re.compile(r"^home *= *(/.*)", re.MULTILINE)
_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b.*?= (\{.*\})$", re.MULTILINE)


class RuntimePaths:
    """The program that a command runs, and the paths that it needs to read in order to start."""

    def __init__(self, command: Command, cwd: Path, package_dir: Path | None) -> None:
        self.paths: list[Path] = []
        """The paths to mount. Some may not exist."""
        self.variables: dict[str, str] = {}
        """The environment variables that the server needs to find them."""
        self._environment = environment_for(command)
        self._cwd = cwd
        self._package_dir = package_dir
        self.program = self._locate(command.program)
        self._add_program(self.program, _MAX_INTERPRETER_DEPTH)
        self._add_script(_interpreter_kind(self.program), command.args)

    def _locate(self, name: str) -> Path:
        """Find a program. A version manager's shim needs its whole installation, so return what it starts."""
        program = self._cwd / find_program(name, self._environment)
        if not shutil.which(program):
            raise Unavailable(f"cannot start: {program} is missing, or is not a program")
        query_args = _PRINT_EXECUTABLE_ARGS.get(_interpreter_kind(program) or "")
        if query_args and (program.parent.name == "shims" or program.resolve().name == "volta-shim"):
            # NODE_OPTIONS could load the server's code, and this runs outside the sandbox.
            env = self._environment | {"NODE_OPTIONS": ""}
            with suppress(subprocess.SubprocessError):
                output = subprocess.check_output(
                    [program, *query_args], stdin=DEVNULL, stderr=DEVNULL, cwd=self._cwd, env=env, timeout=_SHIM_TIMEOUT
                )
                program = Path(os.fsdecode(output.strip()))
                self.variables["PATH"] = f"{program.parent}:{env.get('PATH', os.defpath)}"
        return program

    def _add_program(self, program: Path, depth: int) -> None:
        real, kind = program.resolve(), _interpreter_kind(program)
        self.paths += [program, *_enclosing_modules(program), *_enclosing_modules(real)]
        if kind and kind not in _SHELLS and real.parent.name == "bin":
            self.paths += (real.parent.parent / part for part in _PREFIX_PATHS)
        if kind in _PYTHONS:
            self._add_python(program)
        elif depth and (interpreter := self._interpreter_of(program)):
            self._add_program(interpreter, depth - 1)
            if _interpreter_kind(interpreter) in _NODES:
                self.paths += _node_project(real)

    def _add_python(self, program: Path) -> None:
        if venv := find_venv(program):
            self.paths += venv_paths(venv)
            if venv != self._package_dir:  # An installed package could name any path in its own .pth file.
                self.paths += site_paths(venv)
        else:
            user_base = Path(self._environment.get("HOME", "/"), ".local")
            self.paths += site_paths(program.resolve().parent.parent)
            if os.access(user_base, os.X_OK) and (user_paths := list(site_paths(user_base))):
                self.paths += user_paths
                self.variables["PYTHONUSERBASE"] = str(user_base)
        for entry in filter(None, self._environment.get("PYTHONPATH", "").split(":")):
            self.paths += importable_paths(self._cwd / entry)

    def _interpreter_of(self, script: Path) -> Path | None:
        try:
            with script.open("rb") as file:
                first, _, rest = os.fsdecode(file.read(1024)).partition("\n")
        except OSError:
            return None
        if not first.startswith("#!") or not (words := first[2:].split()):
            return None
        if rest.startswith("'''exec'"):  # How pip and uv get round a long path, or a space.
            return script.resolve().with_name("python")
        if Path(words[0]).name == "env":
            words = [word for word in words[1:] if word[0] != "-" and "=" not in word]
        return self._locate(words[0]) if words else None

    def _add_script(self, kind: str | None, args: Sequence[str]) -> None:
        is_python = kind in _PYTHONS
        words = iter(args if kind else ())
        for word in words:
            if is_python and (module := _PYTHON_MODULE.fullmatch(word)):
                if (top := (module[1] or next(words, "")).partition(".")[0]).isidentifier():
                    self.paths += module_paths(self._cwd, top)
                return
            if not word.startswith("-"):
                if os.path.isfile(script := self._cwd / word):  # noqa: PTH113 (never raises)
                    self.paths += [script, *_enclosing_modules(script)]
                    self.paths += _node_project(script.resolve()) if kind in _NODES else ()
                return
            if not (option := (_PYTHON_OPTION if is_python else _OTHER_OPTION).fullmatch(word)):
                return
            if option["takes_a_value"]:
                next(words, None)


def _interpreter_kind(program: Path) -> str | None:
    found = _INTERPRETER.fullmatch(program.name)
    return found[1] if found else None


def _enclosing_modules(file: Path) -> list[Path]:
    return [folder for folder in file.parents if folder.name == "node_modules"][-1:]


def _node_project(script: Path) -> Iterator[Path]:
    """Yield the places where Node looks for a script's imports, and for its module type."""
    if enclosing := _enclosing_modules(script):
        yield from enclosing
        return
    yield from (folder / "node_modules" for folder in script.parents)
    manifests = (folder / "package.json" for folder in script.parents)
    yield from list(filter(Path.exists, manifests))[:1]


def find_venv(interpreter: Path) -> Path | None:
    folder = interpreter.parent.parent
    return folder if (folder / "pyvenv.cfg").exists() else None


def venv_paths(venv: Path) -> Iterator[Path]:
    if {entry.name for entry in venv.iterdir()} <= _VENV_ENTRIES | _OPTIONAL_VENV_ENTRIES:
        yield venv
    else:  # It was made in a project's own folder.
        yield from (venv / name for name in _VENV_ENTRIES)
    if base := _VENV_HOME.search(_read_text(venv / "pyvenv.cfg")):
        yield from (Path(base[1]).parent / name for name in ("lib", "lib64"))


def site_paths(prefix: Path) -> Iterator[Path]:
    """Yield the site-packages folders, and the code that their editable installs point at."""
    for site in prefix.glob("lib/py*/*-packages"):
        yield site
        for file in site.glob("*.pth"):
            for line in _read_text(file).splitlines():
                if line.startswith("/"):
                    yield from importable_paths(Path(line.rstrip()))
        for finder in site.glob("__editable___*_finder.py"):
            if mapping := _SETUPTOOLS_MAPPING.search(_read_text(finder)):
                with suppress(ValueError, SyntaxError):
                    for target in map(Path, ast.literal_eval(mapping[1]).values()):
                        yield from module_paths(target.parent, target.name)


def importable_paths(folder: Path) -> Iterator[Path]:
    """Yield only the Python code in a folder, which is often a project's root, with its secrets and history."""
    if folder.name in ("src", "site-packages"):
        yield folder
    else:
        yield from folder.glob("*.py")
        yield from (marker.parent for marker in folder.glob("*/__init__.py"))


def module_paths(folder: Path, name: str) -> Iterator[Path]:
    yield folder / f"{name}.py"
    if any((folder / name).glob("*.py")):
        yield folder / name


def _read_text(file: Path) -> str:
    return file.read_text(errors="replace")

"""A person's desktop: whether there is one, showing a notification on it, and opening a page in its browser."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from tidegate.core.platform.processes import wait_for_exit
from tidegate.core.wire.codec import encode

_SESSION_VARIABLE = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LANGUAGE|BROWSER|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DESKTOP_SESSION"
    r"|DBUS_SESSION_BUS_ADDRESS|VSCODE_IPC_HOOK_CLI|WSL_DISTRO_NAME|WSL_INTEROP|(?:XDG|LC|KDE|GNOME|GDK|GTK|QT|MOZ)_\w+"
)
_START_SECONDS = 10
"""A program that has not failed by then has worked. A browser that was not yet running does not exit."""


def has_desktop(environment: Mapping[str, str], *, is_complete: bool) -> bool:
    """Whether a process with this environment runs where a person sees windows.

    macOS has no variable that says so. There it goes by those that are absent, which needs the complete environment.
    """
    if environment.get("CI", "").lower() not in ("", "0", "false") or environment.get("GITHUB_ACTIONS"):
        return False
    if sys.platform == "darwin":
        return is_complete and not any(map(environment.get, ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY")))
    return bool(environment.get("DISPLAY") or environment.get("WAYLAND_DISPLAY"))


class Desktop:
    """Runs a desktop's own programs. They get only the variables that describe the session, and so no secret."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = {name: value for name, value in environment.items() if _SESSION_VARIABLE.fullmatch(name)}
        folders = filter(os.path.isabs, environment.get("PATH", os.defpath).split(os.pathsep))
        self._environment["PATH"] = os.pathsep.join(folders)
        self.name = environment.get("WAYLAND_DISPLAY") or environment.get("DISPLAY") or ""
        """Tells apart the desktops of one machine."""

    async def notify(self, title: str, text: str) -> bool:
        """Show a notification, and return whether that worked."""
        if sys.platform == "darwin":
            return await self._run(["osascript"], f"display notification {_quoted(text)} with title {_quoted(title)}")
        markup = text.replace("&", "&amp;").replace("<", "&lt;").replace("\\", "\\\\")
        return await self._run(["notify-send", "--app-name=Tidegate", "--", title, markup])

    async def open(self, url: str) -> bool:
        """Open a page, and return whether that worked. Except on macOS, other users can read the URL with `ps`."""
        for command, script in self._openers(url):
            if await self._run(command, script):
                return True
        return False

    def _openers(self, url: str) -> Iterator[tuple[list[str], str]]:
        for browser in filter(str.strip, self._environment.get("BROWSER", "").split(os.pathsep)):
            with suppress(ValueError):
                words = [browser] if shutil.which(browser) else shlex.split(browser)
                yield [word.replace("%s", url) for word in words] + [url] * ("%s" not in browser), ""
        if sys.platform == "darwin":
            yield ["osascript"], f"open location {_quoted(url)}"
        yield ["open" if sys.platform == "darwin" else "xdg-open", url], ""

    async def _run(self, command: list[str], stdin: str = "") -> bool:
        """Start a program that may outlive the gateway, as a browser does. It is never stopped."""
        is_relative = os.sep in command[0] and not command[0].startswith(os.sep)
        if is_relative or not (program := shutil.which(command[0], path=self._environment["PATH"])):
            return False
        try:
            process = subprocess.Popen(
                [program, *command[1:]],
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                cwd="/",
                env=self._environment,
                start_new_session=True,
            )
        except (OSError, ValueError):
            return False
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(stdin.encode())
        return not await wait_for_exit(process, _START_SECONDS)


def _quoted(text: str) -> str:
    """Return an AppleScript string, whose escapes for printable text are those of JSON."""
    return encode(text).decode()

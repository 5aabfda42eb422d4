"""A command in a pseudo-terminal, and what a person sees of it."""

import os
import re
import select
import termios
from contextlib import suppress

from tests.support.forked import Forked


class Screen:
    """`tidegate` in a pseudo-terminal."""

    def __init__(self, arguments, env):
        self._master, self._slave = os.openpty()
        name, self.first_modes = os.ttyname(self._slave), self.modes
        self.process = Forked(arguments, os.environ | env, name, name, name)
        self._shown, self._read_to = b"", 0

    @property
    def text(self):
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def sees(self, pattern):
        """Waits for it, and gives all that is new up to its end."""
        while not (found := re.search(pattern, self.text[self._read_to :], re.MULTILINE)):
            assert select.select([self._master], [], [], 30)[0], f"No {pattern} in:\n{self.text}"
            self._shown += os.read(self._master, 65536)
        self._read_to += found.end()
        return found.string[: found.end()]

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    def press(self, keys):
        os.write(self._master, keys.encode())

    def answer(self, question, line):
        shown = self.sees(question)
        self.press(f"{line}\n")
        return shown

    def close(self):
        with suppress(ValueError):
            self.process.kill()
        os.close(self._master)
        os.close(self._slave)

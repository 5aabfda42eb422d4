"""One run of a real app's full-screen interface, on a pseudo-terminal."""

import os
import pty
import re
import termios
import threading
from contextlib import suppress

from tests.support.gateway import eventually

_CONTROL_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\].*?(?:\x07|\x1b\\)|[^\[\]])")
_REPLIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


class Terminal:
    """Keeps all that was drawn. An app moves the cursor in place of writing spaces, so text is compared without any."""

    def __init__(self, rows=24, columns=80):
        self._ours, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (rows, columns))
        self.output = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self.device)
        self._reader.join(5)
        os.close(self._ours)
        print(*_CONTROL_SEQUENCE.sub(" ", self.output.decode(errors="replace")).split())

    def shows(self, text):
        drawn = _CONTROL_SEQUENCE.sub("", self.output.decode(errors="replace"))
        return "".join(text.split()) in "".join(drawn.split())

    def wait_for(self, text):
        eventually(lambda: self.shows(text), within=120)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._ours, 65536):
                self.output += data
                for query in filter(data.__contains__, _REPLIES):
                    os.write(self._ours, _REPLIES[query])

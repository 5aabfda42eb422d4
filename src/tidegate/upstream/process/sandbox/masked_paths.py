"""Watches the gateway's files that a sandbox masks with a mount.

Linux drops such a mount when the file is replaced from outside, as editors do on saving.
"""

import asyncio
import logging
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

from tidegate.core.platform.processes import Process, kill_group

log = logging.getLogger(__name__)

_CHECK_INTERVAL = 0.1


class MaskedPathWatcher:
    """Kills a sandboxed server when a masked file is replaced, since it could then reach the new one."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._descriptors: dict[Path, int] = {}
        for file in files:
            # While it is open, no new file can get its inode number.
            self._descriptors[file] = os.open(file, os.O_PATH)
            weakref.finalize(self, os.close, self._descriptors[file])

    async def kill_if_replaced(self, process: Process) -> None:
        while process.poll() is None:
            if replaced := next(filter(self._is_replaced, self._descriptors), None):
                log.warning("%s was replaced, so a sandbox that lists its folder restarts.", replaced)
                kill_group(process.pid)
                return
            await asyncio.sleep(_CHECK_INTERVAL)

    def _is_replaced(self, file: Path) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._descriptors[file]), file.stat())
        except OSError:
            return True

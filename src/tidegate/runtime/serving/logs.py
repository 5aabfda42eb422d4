"""The gateway's log: JSON lines in its data folder, and on stderr if that is asked for."""

import json
import logging
from collections.abc import Iterable
from logging.handlers import RotatingFileHandler
from pathlib import Path

from tidegate.core.clock import timestamp
from tidegate.core.platform.files import make_private_file
from tidegate.core.text import redact

FILE_NAME = "gateway.log"

event_log = logging.getLogger("tidegate.events")
"""For what the terminal is told in other words."""

event_log.setLevel(logging.CRITICAL)  # Until there is a log to keep them in.

_MAX_BYTES = 5_000_000
_secrets: set[str] = set()


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created), "level": record.levelname.lower()}
        line |= {"message": redact_secrets(record.getMessage())} | getattr(record, "fields", {})
        if record.exc_info:
            line["exception"] = redact_secrets(self.formatException(record.exc_info))
        return json.dumps(line | {"pid": record.process})


def register_secrets(secrets: Iterable[str]) -> None:
    _secrets.update(secrets)


def redact_secrets(text: str) -> str:
    return redact(text, _secrets)


def start_file_log(data: Path) -> None:
    make_private_file(data / FILE_NAME)
    handler = RotatingFileHandler(data / FILE_NAME, maxBytes=_MAX_BYTES, backupCount=1, delay=True)
    handler.setFormatter(JsonFormatter())
    logging.getLogger().addHandler(handler)
    event_log.setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk is reported by the audit, once.

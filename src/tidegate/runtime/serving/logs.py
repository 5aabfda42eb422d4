"""Writes to stderr and to the gateway's log, which is JSON lines in its data folder.

Registered secrets are removed from each log record. With `--log-format json`, stderr gets JSON lines too.
"""

import json
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from tidegate.core.clock import timestamp
from tidegate.core.platform.files import make_private_file
from tidegate.core.text import printable_multiline, redact

LOG_FILE = "gateway.log"

event_log = logging.getLogger("tidegate.events")
"""Structured events for the log. Plain stderr leaves them out, as `eprint` reports them in its own words."""

event_log.setLevel(logging.CRITICAL)  # Silent until `start_file_log`.

_MAX_BYTES = 5_000_000
_secrets: set[str] = set()
_stderr_handler = logging.StreamHandler()


def eprint(text: str = "", *, level: str = "info", is_logged: bool = False) -> None:
    """Print a message on stderr. `is_logged` says that `event_log` has it too, so that JSON logs get it only once."""
    if json_logs_enabled():
        if is_logged or not text.strip():
            return
        text = json.dumps({"time": timestamp(), "level": level, "message": text.strip()})
    with suppress(OSError):  # A gateway goes on serving when nobody reads its log.
        print(printable_multiline(text), file=sys.stderr, flush=True)


def enable_json_logs() -> None:
    _stderr_handler.setFormatter(_JsonFormatter())


def json_logs_enabled() -> bool:
    return isinstance(_stderr_handler.formatter, _JsonFormatter)


def send_logs_to_stderr() -> None:
    """Print warnings and errors from `logging` on stderr."""
    _stderr_handler.setFormatter(_SanitizingFormatter())
    _stderr_handler.addFilter(lambda record: record.name != event_log.name or json_logs_enabled())
    logging.basicConfig(level=logging.WARNING, handlers=[_stderr_handler])


def register_secrets(secrets: Iterable[str]) -> None:
    """Hide these values in every later log record."""
    _secrets.update(secrets)


def redact_secrets(text: str) -> str:
    return redact(text, _secrets)


def start_file_log(data: Path) -> None:
    """Also log to a rotated file in the data folder."""
    make_private_file(data / LOG_FILE)
    handler = RotatingFileHandler(data / LOG_FILE, maxBytes=_MAX_BYTES, backupCount=1, delay=True)
    handler.setFormatter(_JsonFormatter())
    logging.getLogger().addHandler(handler)
    event_log.setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk is reported by the audit, once.


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created), "level": record.levelname.lower()}
        line |= {"message": redact_secrets(record.getMessage())} | getattr(record, "fields", {})
        if record.exc_info:
            line["exception"] = redact_secrets(self.formatException(record.exc_info))
        return json.dumps(line | {"pid": record.process})


class _SanitizingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_multiline(redact_secrets(super().format(record)))

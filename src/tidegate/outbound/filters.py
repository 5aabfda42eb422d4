"""The one chain of filters. Each is pure, and all see everything that a server says."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from tidegate import scan
from tidegate.config.model import Config, ServerConfig
from tidegate.core.markers import Removed
from tidegate.outbound.secrets import Masker, secrets_of_gateway, secrets_of_server
from tidegate.scan import Finding


class Outbound(Enum):
    RESULT = auto()
    ERROR = auto()
    QUESTION = auto()
    PROGRESS = auto()
    LOG = auto()
    TASK_STATUS = auto()
    UPDATE = auto()
    """That a resource has changed, or that a person is done at a link."""
    DEFINITION = auto()
    INSTRUCTIONS = auto()


_DESCRIPTIONS = (Outbound.DEFINITION, Outbound.INSTRUCTIONS)
_DIAGNOSTICS = (Outbound.ERROR, Outbound.PROGRESS, Outbound.LOG, Outbound.TASK_STATUS)
"""Nobody writes these back, so whatever might be a secret is masked in them."""


class Message(Struct):
    """One thing that a server has said, and what the filters have made of it so far."""

    kind: Outbound
    value: Any
    data: bytes
    """The value as JSON, which is far quicker to search than its strings."""
    maskers: Sequence[Masker]
    findings: frozenset[Finding] = frozenset()
    removed: tuple[Removed, ...] = ()

    @property
    def is_large(self) -> bool:
        """Filtering it could hold up other calls, so that is done off the event loop."""
        return len(self.data) > scan.QUICK_BYTES

    def replace(self, value: Any, removed: Removed | None = None) -> None:
        if value is not self.value:
            self.value, self.data = value, scan.searchable(value)
            self.removed += (removed,) if removed and removed not in self.removed else ()


def mask_secrets(message: Message) -> None:
    for masker in message.maskers:
        if any(map(message.data.__contains__, masker.clues)):
            message.replace(masker.masked(message.value, message.data), Removed.SECRET)


def scan_text(message: Message) -> None:
    """Notes what the scan finds, and puts a marker in place of hidden text.

    A description is never written back, so it loses every invisible character instead. Its
    findings are made when it is pinned, since they decide whether it is served at all.
    """
    if message.kind in _DESCRIPTIONS:
        message.replace(scan.sanitised(message.value))
    else:
        marked, message.findings = scan.scan_result(message.value, message.data)
        if message.findings:
            message.replace(marked, Removed.HIDDEN_TEXT)


# Masking comes first: a secret that the caller never gets must not count as one that it has read.
FILTERS: tuple[Callable[[Message], None], ...] = (mask_secrets, scan_text)


def run_filters(message: Message) -> Message:
    for one in FILTERS:
        one(message)
    return message


class GatewaySecrets:
    """What is masked in the words of every server. A reload replaces it in place."""

    def __init__(self, config: Config, own: str) -> None:
        self._own = own
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.masker = Masker({self._own, *secrets_of_gateway(config)}, [self._own], takes_keys=True)


class FilterChain:
    """The filters, with the secrets of one server."""

    def __init__(self, server: ServerConfig, gateway: GatewaySecrets) -> None:
        self._gateway = gateway
        self._secrets, self._possible_secrets = secrets_of_server(server), server.secrets
        self.set_tokens(())

    def set_tokens(self, tokens: Sequence[str]) -> None:
        """Those that the gateway has sent it lately, on an account's behalf."""
        secrets = self._secrets.union(tokens)
        self._own = (Masker(secrets, secrets),) if secrets else ()
        doubtful = self._possible_secrets - secrets
        self._doubtful = (Masker(doubtful, ()),) if doubtful else ()

    def message(self, kind: Outbound, value: Any) -> Message:
        """Ready for `run_filters`."""
        maskers = (*self._own, self._gateway.masker)
        if self._doubtful and kind in _DIAGNOSTICS:
            maskers += self._doubtful
        return Message(kind, value, scan.searchable(value), maskers)

    def filtered(self, kind: Outbound, value: Any) -> Any:
        return run_filters(self.message(kind, value)).value
